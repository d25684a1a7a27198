"""llama.cpp's llama-server, its router, and its forks."""

from collections.abc import Sequence

from hwmon.model.servers.shape import ModelRead
from hwmon.model.spans import DEEPEST
from hwmon.servers.engines.common.engine import Costly, Engine, Remedies
from hwmon.servers.engines.common.launch import Launch
from hwmon.servers.engines.llama_cpp.adapter import Llama
from hwmon.servers.engines.llama_cpp.errors import EXITS
from hwmon.servers.engines.llama_cpp.options import DRAFT_MODELS, OPTIONS
from hwmon.servers.engines.llama_cpp.placement import placed_by_hand
from hwmon.servers.engines.llama_cpp.router import Router
from hwmon.servers.engines.llama_cpp.sleep import sleeps_when_idle
from hwmon.servers.engines.llama_cpp.tuner import PLACING, LlamaTuner


def _serves(arguments: Sequence[str]) -> bool:
    """False for a llamafile that answers one prompt and exits."""
    answers_once = {"--cli", "--prompt", "-p"} & set(arguments) and "--server" not in arguments
    return not (answers_once and any("llamafile" in word for word in arguments[:2]))


def _reads_ahead(arguments: Sequence[str], variables: Sequence[str]) -> bool:
    """Whether readahead is known to be on for the weights. Only --numa turns it off."""
    return bool(arguments) and not any("numa" in word.lower() for word in (*arguments, *variables))


def _outgrows_a_window(read: ModelRead | None) -> bool:
    if read is None:
        return False
    return any(0 < b.context.window < (read.tuning.context or DEEPEST) for b in read.model.blocks)


def _less_gpu_memory(launch: Launch) -> str:
    names = placed_by_hand(launch)
    smaller = "a lower -c or -ub, or a higher --fit-target"
    if not names and (launch.flags or launch.variables):
        return f"Start it with {smaller}."
    drop = ", ".join(dict.fromkeys(names) or ["any -ngl, -ot, -ts, -cmoe, -ncmoe or --fit off"])
    context = "" if launch.given("--ctx-size") else " Without -c, that may shrink the context."
    return (
        f"Start it without {drop}, so that --fit places the model.{context} If that is not enough, "
        f"use {smaller}. A build without --fit needs a lower -ngl."
    )


ENGINE = Engine(
    kind="llama",
    title="llama-server",
    command=r"(ik[_-])?llama-server .*|llama serve(r)?|([^ ]*\.)?llamafile(-[\d.]+)? .*",
    serves=_serves,
    is_proxy=True,  # in router mode
    routes_to_itself=True,
    options=OPTIONS,
    draft_models=DRAFT_MODELS,
    tuner=LlamaTuner(),
    placing=PLACING,
    reads_ahead=_reads_ahead,
    default_ports=(8080, 9931),
    host_variable="LLAMA_ARG_HOST",
    port_variable="LLAMA_ARG_PORT",
    adapters=(Router, Llama),
    sleeps=sleeps_when_idle,
    exits=EXITS,
    costly=(
        Costly(
            "--swa-full",
            "keeps the whole context in layers that need only a window, which slows deep replies",
            "Drop --swa-full. To go on reusing prompts, allow some --ctx-checkpoints.",
            _outgrows_a_window,
        ),
        Costly(
            "--no-kv-offload",
            "leaves the context in RAM, and attention to the CPU",
            "Drop --no-kv-offload, and lower -c if the context does not then fit.",
        ),
    ),
    remedies=Remedies(
        attention_on_gpu="Drop --cache-type-k and --cache-type-v, or else try --flash-attn off: "
        "this build may have no GPU kernel for that cache or this model.",
        threads="-t {}",
        less_memory="lower -c, -np or --cache-ram (its prompt cache grows to 8 GiB by default), "
        "or let it map its model in place of --load-mode none, --no-mmap or --mlock",
        less_gpu_memory=_less_gpu_memory,
        more_on_gpu="Start it with a higher `-ngl`, or fewer experts in RAM",
        list_gpus="`llama-server --list-devices`",
        fewer_drafts="Drop --model-draft or --spec-type, and compare. To keep drafts, use a draft "
        "model of the same family, fewer draft tokens (--spec-draft-n-max), or a higher "
        "--draft-p-min.",
        cache_miss_reasons="Other requests may be taking its slot, the client may send "
        "cache_prompt: false, or the model may use sliding-window or recurrent layers",
        keep_prompts="Give it more slots or cache (--parallel, --cache-ram); for such models, use "
        "more --ctx-checkpoints, or else --swa-full, which costs memory and speed.",
        readahead="Load without mmap: --load-mode none, or --no-mmap on older builds. "
        "Or drop --numa, which turns readahead off, and start it under numactl --interleave=all.",
    ),
)
