"""The built-in laws. A new one is a file here and a name in this list."""

from scaling_base.errors import UserError, suggest
from scaling_laws.laws.chinchilla import CHINCHILLA, COUPLED
from scaling_laws.laws.encoder_decoder import ENCODER_DECODER
from scaling_laws.laws.kaplan import KAPLAN_LAWS
from scaling_laws.laws.law import Law
from scaling_laws.laws.muennighoff import MUENNIGHOFF
from scaling_laws.laws.tuning import BATCH, LEARNING_RATE

_BUILT_IN = (CHINCHILLA, *KAPLAN_LAWS, COUPLED, MUENNIGHOFF, ENCODER_DECODER, LEARNING_RATE, BATCH)
LAWS = {law.name: law for law in _BUILT_IN}


def find_law(law: Law | str) -> Law:
    if isinstance(law, Law):
        return law
    if law.lower() not in LAWS:
        raise UserError(f"there is no law named {law!r}; {suggest(law, LAWS)}")
    return LAWS[law.lower()]
