"""Train a sweep, fit scaling laws, and learn what to train with the real budget."""

from scaling_base import __version__ as __version__
from scaling_base.errors import UserError as UserError
from scaling_base.exports import lazily

__all__, __getattr__ = lazily(
    __name__,
    {
        "data.prepare": ["prepare_data"],
        "launch.planning.estimate": ["plan"],
        "launch.submission": ["submit"],
        "launch.evaluating": ["evaluate"],
        "launch.progress": ["status", "wait", "export"],
        "launch.log_files": ["logs"],
        "launch.cancelling": ["cancel"],
        "launch.doctor": ["doctor"],
        "tracking.mirror": ["sync"],
        "advise.sources": ["fit", "fit_groups", "predict"],
        "advise.recommend.adviser": ["recommend"],
        "advise.reporting": ["report", "save_figure"],
        "advise.comparing": ["compare"],
        "advise.extending": ["next_runs"],
        "advise.recipes": ["tune"],
        "advise.checking": ["check"],
        "infer.trained": ["load_run"],
        "infer.text": ["generate_text"],
        "infer.translation": ["translate"],
        "infer.attention_maps": ["attention_maps"],
        "infer.convert": ["convert_run"],
    },
)
