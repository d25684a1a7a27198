"""What llama.cpp's flags and variables say of a run. Source: its common/arg.cpp."""

import re
from collections.abc import Iterator, Sequence

from hwmon.model.servers.shape import F16_BYTES, Offload, Tuning
from hwmon.model.weights import MAX_BLOCKS, Model
from hwmon.servers.engines.common.launch import OFF, Launch, Option, number_in
from hwmon.servers.engines.llama_cpp.options import DRAFT_MODELS
from hwmon.servers.engines.llama_cpp.overrides import (
    Override,
    TooHard,
    apply_overrides,
    parse_overrides,
)
from hwmon.weights.gguf.model import Use, Weight

ALL_LAYERS = MAX_BLOCKS + 1
OVERRIDING = ("--override-tensor", "--cpu-moe", "--n-cpu-moe", "--n-cpu-ffn")
_IK = ("--mla-use", "--fused-moe", "--run-time-repack", "--attention-max-batch", "-muge", "-ger")
HIDING_GPUS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
# A block of 32 elements takes this many bytes (ggml-common.h).
_CACHE_BLOCKS = {"f32": 128, "q8_0": 34, "q5_1": 24, "q5_0": 22, "q4_1": 20, "q4_0": 18}
_CACHE_BLOCKS |= {"iq4_nl": 18, "q6_0": 26}
# What --cpu-moe and --n-cpu-ffn stand for (common/common.h).
_EXPERTS, _DENSE = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps", r"\.ffn_(up|down|gate)\."


def is_ik(launch: Launch, program: str = "") -> bool:
    """Whether it is ik_llama.cpp."""
    named = re.search(r"\bik[_-]llama", " ".join([program, *launch.arguments[:1]]))
    return bool(named or launch.given(*_IK))


def tuning_of(
    launch: Launch, model: Model, weights: Sequence[Weight], cpus: int, ik: bool
) -> Tuning:
    threads, context = launch.number("--threads"), launch.number("--ctx-size")
    no_device = launch.given("--device") if launch.value("--device") == "none" else []
    in_ram = [option.spelling for option in (*_overriding(launch), *no_device)]
    hiding = [name for name in HIDING_GPUS if launch.variables.get(name) in ("", "-1")]
    drafting = launch.switched_on(*DRAFT_MODELS, "--spec-type")
    return Tuning(
        threads=cpus if threads is not None and threads <= 0 else threads,
        context=context if context and context > 0 else None,
        key_bytes=_element_bytes(launch.value("--cache-type-k")),
        value_bytes=_element_bytes(launch.value("--cache-type-v")),
        context_in_ram=bool(launch.given("--no-kv-offload")) or launch.value("--kv-offload") in OFF,
        offload=Offload() if no_device else _offload(launch, model, weights, ik),
        keeping_in_ram=tuple(dict.fromkeys([*in_ram, *hiding])),
        drafting=tuple(dict.fromkeys(option.spelling for option in drafting)),
        ik=ik,
        caveat=next(_caveats(launch), ""),
    )


def placed_by_hand(launch: Launch) -> list[str]:
    """The flags that stop --fit, which leaves alone a model that was placed even in part."""
    placed = launch.given("--n-gpu-layers", "--tensor-split") + _overriding(launch)
    names = [option.spelling for option in placed if option.value not in ("auto", "-1")]
    return [*names, f"--fit {fit}"] if (fit := launch.value("--fit")) in OFF else names


def _overriding(launch: Launch) -> list[Option]:
    """`--n-cpu-moe 0` still turns --fit off."""
    uses = launch.given(*OVERRIDING)
    return [each for each in uses if each.name != "--cpu-moe" or each.value not in OFF]


def _element_bytes(cache_type: str) -> float:
    return _CACHE_BLOCKS[cache_type] / 32 if cache_type in _CACHE_BLOCKS else F16_BYTES


def _caveats(launch: Launch) -> Iterator[str]:
    if launch.switched_on("--rpc"):
        yield "part of the model is on other machines (--rpc)"
    if launch.switched_on("--moe-cache-mib", "--moe-expert-cache"):
        yield "an expert cache decides, token by token, what is read from RAM"
    if (mode := launch.value("--split-mode")) in ("row", "tensor", "graph", "attn"):
        yield f"its GPUs work in parallel (--split-mode {mode})"
    overridden = any("expert_used_count" in each.value for each in launch.given("--override-kv"))
    if overridden or launch.given("--smart-expert-reduction"):
        yield "its flags change how many experts a token uses"


def layers_on_gpu(model: Model, layers: int, ik: bool) -> tuple[int, bool]:
    """How many of the last blocks `-ngl` takes, and whether it takes the output."""
    counted = len(model.blocks) + model.draft_blocks
    output = layers > counted if ik else layers > 0  # llama.cpp takes it first, and the fork last
    blocks = min(layers - output, counted) - model.draft_blocks
    return max(blocks, 0), output


def blocks_with_cpu_experts(model: Model, count: int, ik: bool) -> Sequence[int]:
    """The blocks that `--n-cpu-moe` names."""
    if not ik:
        return range(min(count, len(model.blocks)))
    with_experts = [number for number, block in enumerate(model.blocks) if block.experts]
    return with_experts[::-1][:count]


def _offload(launch: Launch, model: Model, weights: Sequence[Weight], ik: bool) -> Offload | None:
    """None where the server chooses, by the GPU memory that is free as it starts."""
    layers = launch.number("--n-gpu-layers")
    if launch.value("--n-gpu-layers") == "all" or (layers is None and _overriding(launch)):
        layers = ALL_LAYERS  # --fit leaves the weights alone once any is overridden
    if layers is None or layers < 0:
        return None
    blocks, output = layers_on_gpu(model, layers, ik)
    in_use = [weight for weight in weights if weight.use in (Use.WHOLE, Use.ROUTED)]
    try:
        forced = apply_overrides(_overrides(launch, model, ik), [w.tensor.name for w in in_use])
    except TooHard:
        return None

    def is_on_gpu(weight: Weight) -> bool:
        by_layer = output if weight.block is None else weight.block >= len(model.blocks) - blocks
        return forced.get(weight.tensor.name, by_layer)

    moved = [weight for weight in in_use if is_on_gpu(weight)]
    return Offload(blocks, sum(w.tensor.size for w in moved), sum(w.read for w in moved))


def _overrides(launch: Launch, model: Model, ik: bool) -> Iterator[Override]:
    for option in _overriding(launch):
        count = max(number_in(option.value) or 0, 0)
        if option.name == "--override-tensor":
            yield from parse_overrides(option.value)
        elif option.name == "--cpu-moe":
            yield Override(_EXPERTS, on_gpu=False)
        elif option.name == "--n-cpu-moe":
            yield _to_ram(blocks_with_cpu_experts(model, count, ik), _EXPERTS)
        else:
            yield _to_ram(range(min(count, len(model.blocks))), _DENSE)


def _to_ram(blocks: Sequence[int], part: str) -> Override:
    return Override(rf"blk\.({'|'.join(map(str, blocks))}){part}", on_gpu=False)
