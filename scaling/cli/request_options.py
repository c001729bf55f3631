"""The budget and its limits, as `recommend` and `report` take them."""

from scaling.advise.request import Request
from scaling.cli.flags import as_flags
from scaling.cli.source_options import CHANCE, SCORE

with_request = as_flags(
    "request",
    Request,
    {
        "Budget (give one)": {
            "flops": ("C", "FLOPs, such as 1e21."),
            "gpu_hours": ("H", "GPU-hours, with --gpu."),
            "money": ("AMOUNT", "Money, with --price and --gpu."),
            "days": ("DAYS", "Days, with --gpus and --gpu; or a deadline for another budget."),
            "loss": ("L", "A target loss, to reach as cheaply as possible."),
            "target_score": ("S", "A target for --score, such as 0.7 or 70%, likewise."),
        },
        "Benchmark": {"score": SCORE, "chance": CHANCE},
        "Limits": {
            "inference_tokens": ("T", "Tokens to serve over the model's life."),
            "unique_tokens": ("U", "Tokens available; any beyond are repeats."),
            "max_params": ("N", "The largest model allowed."),
        },
        "Hardware and shape": {
            "gpu": ("NAME", "Such as h100 or a100. The sweep's own, unless set."),
            "gpus": ("COUNT", "How many GPUs there are."),
            "price": ("AMOUNT", "The price of one GPU-hour."),
            "mfu": ("SHARE", "Such as 0.4. The sweep's measurements, unless set."),
            "vocab": ("SIZE", "The vocabulary, where SOURCE is not a sweep folder."),
            "context": ("TOKENS", "The context, likewise."),
            "kv_heads": ("COUNT", "Key-value heads, such as 8, for grouped-query attention."),
        },
    },
)
