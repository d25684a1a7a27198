"""Changes to llama-server, as its flags."""

import math
import re
from collections.abc import Mapping, Sequence

from hwmon.model.servers.events import RunBegan
from hwmon.model.servers.shape import ModelRead, Tuning
from hwmon.model.weights import Model
from hwmon.servers.engines.common.launch import OFF, Launch
from hwmon.servers.engines.common.tuner import Batching, C, Cache, Change, Layer, Plan, Proposal
from hwmon.servers.engines.llama_cpp.options import OPTIONS
from hwmon.servers.engines.llama_cpp.overrides import is_ram
from hwmon.servers.engines.llama_cpp.placement import (
    HIDING_GPUS,
    OVERRIDING,
    blocks_with_cpu_experts,
    layers_on_gpu,
    placed_by_hand,
)

CUSTOMARY_ALL = 99  # what people write for "every layer"
USUAL_SLOTS = 4  # which share one cache, where -np is not given (tools/server/server.cpp)
FIRST_WITH_FIT, LAST_WITH_NO_MMAP = 7410, 9222  # builds
LEAST_THREADS = 4  # fewer do not fill any machine's memory
SMALL_MARGIN_MIB = 512  # half of what --fit leaves free, and twice what a long prompt takes
PLACING = ("--n-gpu-layers", "--tensor-split", "--fit", *OVERRIDING)
PACING = ("--threads", "--threads-batch", "--batch-size", "--ubatch-size", "--flash-attn")


class LlamaTuner:
    program = "it"

    def layers(self, model: Model, tuning: Tuning, plan: Plan) -> Sequence[Layer]:
        count, has_output = layers_on_gpu(model, plan.layers, tuning.ik)
        in_ram = set(blocks_with_cpu_experts(model, plan.cpu_moe, tuning.ik))
        layers = [
            Layer(block.whole, block.whole, block)
            if number in in_ram
            else Layer(block.whole + block.experts, block.whole + block.experts_read, block)
            for number, block in list(enumerate(model.blocks))[len(model.blocks) - count :]
        ]
        layers += [Layer(0, 0)] * min(model.draft_blocks, plan.layers - has_output)
        return layers + [Layer(model.output, model.output)] * has_output

    def cache(self, tuning: Tuning, run: RunBegan | None) -> Cache:
        launch = _launch(run)
        asked = max(launch.number("--parallel") or 0, 0)
        is_shared = bool(launch.given("--kv-unified")) or not (asked or tuning.ik)
        slots = asked or (1 if tuning.ik else USUAL_SLOTS)
        streams, sharers = (1, slots) if is_shared else (slots, 1)
        tokens = (run and run.context) or (tuning.context or 0) // streams
        least = launch.number("--fit-ctx") or Cache().tokens
        return Cache(
            tokens=tokens or (0 if launch.number("--ctx-size") == 0 else max(least // streams, 1)),
            is_known=bool(tokens),
            streams=streams,
            sharers=sharers,
            key_bytes=tuning.key_bytes,
            value_bytes=tuning.value_bytes,
            in_ram=tuning.context_in_ram,
            full_windows=tuning.ik or bool(launch.switched_on("--swa-full")),
            micro_batch=self.batching(run).micro,
        )

    def chosen(self, run: RunBegan, opened: list[C], every: list[C]) -> list[C]:
        launch = _launch(run)
        listed = next(filter(None, map(launch.variables.get, HIDING_GPUS)), "")
        cards = _picked(every, re.findall(r"(?:^|,)([0-9]{1,2})\b", listed)) or opened
        cards = (
            _picked(cards, re.findall(r"[A-Za-z]([0-9]{1,2})", launch.value("--device"))) or cards
        )
        if launch.value("--split-mode") == "none":
            return _picked(cards, [str(launch.number("--main-gpu") or 0)])
        parts = _split(launch)
        return [card for card, part in zip(cards, parts, strict=False) if part] or cards

    def on_gpus(self, buffers: Mapping[str, int]) -> int:
        return sum(size for buffer, size in buffers.items() if not is_ram(buffer))

    def places_itself(self, tuning: Tuning, run: RunBegan | None) -> bool:
        return not (tuning.offload or placed_by_hand(_launch(run))) and _can_fit(tuning, run)

    def placement(self, read: ModelRead, run: RunBegan | None, proposal: Proposal) -> Change:
        plan, cache, tuning = proposal.plan, proposal.cache, read.tuning
        context = ["-c", str(cache.tokens * cache.streams)]
        if proposal.is_smaller and self.places_itself(tuning, run):
            return _with(*context).because(proposal.fits)
        has_all, without = plan.layers == read.model.layers, tuning.keeping_in_ram
        flags = ["-ngl", str(max(plan.layers, CUSTOMARY_ALL) if has_all else plan.layers)]
        flags += ["--n-cpu-moe", str(plan.cpu_moe)] * bool(plan.cpu_moe)
        if len(proposal.split) > 1:
            counts = iter(proposal.split)  # a card that it is kept off stays so
            parts = [part and next(counts, 0) for part in _split(_launch(run))]
            flags += ["-ts", ",".join(map(str, [*parts, *counts]))]
        # Once the layers are set, a context that is not set shrinks to make them fit.
        pins = cache.is_known and (proposal.is_smaller or not tuning.context)
        flags += context * pins
        words = _with(*flags).words
        if dropped := [each for each in without if OPTIONS.names.get(each) not in flags]:
            words += f", without {_named(dropped)}"
        words += f": {proposal.fits}"
        if proposal.is_idle and not set(without) & set(HIDING_GPUS):
            words += ". It uses no GPU now, so check that `llama-server --list-devices` shows one"
        elif len(proposal.split) > 1 and proposal.cards_differ:
            words += ". The split is in nvidia-smi's order: set `CUDA_DEVICE_ORDER=PCI_BUS_ID`"
        if tuning.offload and _can_fit(tuning, run) and not (has_all and not plan.cpu_moe):
            kept = f" but `{' '.join(context)}`" * cache.is_known
            words += f". With no placement flags{kept}, `--fit` does as well"
        return Change(words, tuple(flags), without)

    def threads(self, count: int) -> Change:
        return _with("-t", str(count))

    def no_drafts(self, tuning: Tuning) -> Change:
        if not tuning.drafting:
            return Change("Turn speculative decoding off")
        return Change(f"Start it without {_named(tuning.drafting)}", without=tuning.drafting)

    def batching(self, run: RunBegan | None) -> Batching:
        launch, usual = _launch(run), Batching()
        batch = max(launch.number("--batch-size") or usual.batch, 1)
        unmapped = launch.switched_on("--no-mmap", "--direct-io", "--run-time-repack")
        unmapped += [each for each in launch.given("--mmap") if each.value in OFF]
        mode = launch.value("--load-mode")
        return Batching(
            micro=max(min(launch.number("--ubatch-size") or usual.micro, batch), 1),
            batch=batch,
            is_mapped=not unmapped and (mode in ("", "auto") or "mmap" in mode),
            copies=not launch.given("--no-op-offload"),
            flash_attention=launch.value("--flash-attn") not in OFF,
        )

    def micro_batch(self, wanted: Batching, now: Batching) -> Change:
        batch = ("-b", str(wanted.batch)) if wanted.batch != now.batch else ()
        return _with("-ub", str(wanted.micro), *batch)

    def pinned(self, run: RunBegan | None) -> Change:
        if _build(run) <= LAST_WITH_NO_MMAP:
            return _with("--no-mmap")
        change = _with("--load-mode", "none")
        return change._replace(words=f"{change.words} (`--no-mmap` on older builds)")

    def cache_type(self, name: str) -> Change:
        return _with("-ctk", name, "-ctv", name, verb="Try")

    def flash_attention(self) -> Change:
        return _with("-fa", "on", verb="Try")

    def same_context(self, read: ModelRead, cache: Cache) -> tuple[str, ...]:
        was_chosen = cache.is_known and not read.tuning.context
        return ("-c", str(cache.tokens * cache.streams)) if was_chosen else ()

    def defaults(self, read: ModelRead, run: RunBegan | None) -> Change | None:
        # Without --fit, the default is to use no GPU.
        placing = PLACING if _can_fit(read.tuning, run) else ()
        given = _launch(run).given(*placing, *PACING)
        without = tuple(dict.fromkeys(option.spelling for option in given))
        return Change(f"Start it without {_named(without)}", without=without) if given else None

    def experiments(
        self, read: ModelRead, run: RunBegan | None, threads: int, nodes: int
    ) -> dict[str, Change]:
        changes, is_quantized = {}, self.cache(read.tuning, run).is_quantized
        # A quantized cache may need the whole margin, to be unpacked in.
        if read.processors.uses_gpu and _can_fit(read.tuning, run) and not is_quantized:
            placed = tuple(option.spelling for option in _launch(run).given(*PLACING))
            if not _launch(run).given("--fit-target"):
                margin = _with("--fit-target", str(SMALL_MARGIN_MIB), verb="Try")
                changes["smaller_margin"] = margin._replace(without=placed)
        policies = (each for each in (run.conditions if run else ()) if "memory-policy" in each)
        is_placed = _launch(run).given("--numa") or any("default" not in p for p in policies)
        if nodes > 1 and not is_placed:
            changes["numa_policy"] = _with("--numa", "distribute", verb="Try")
        # Decode waits for memory, which fewer threads may fill as well. Prefill wants them all.
        if threads >= 2 * LEAST_THREADS:
            batch = () if _launch(run).given("--threads-batch") else ("-tb", str(threads))
            changes["decode_threads"] = _with("-t", str(threads * 3 // 4), *batch, verb="Try")
        if not self.batching(run).flash_attention:
            changes["flash_attention"] = self.flash_attention()
        elif not (read.processors.uses_gpu or is_quantized):
            changes["flash_attention"] = _with("-fa", "off", verb="Try")
        return changes


def _launch(run: RunBegan | None) -> Launch:
    return Launch.of_run(OPTIONS, run) if run else Launch(OPTIONS, (), {})


def _build(run: RunBegan | None) -> float:
    """Its number. A packager's build may call itself b1, and is taken to be new."""
    number = re.match(r"b([0-9]{4,6})\b", run.build if run else "")
    return int(number[1]) if number else math.inf


def _can_fit(tuning: Tuning, run: RunBegan | None) -> bool:
    return not tuning.ik and _build(run) >= FIRST_WITH_FIT


def _split(launch: Launch) -> list[int]:
    """For each part of --tensor-split, 0 if it keeps the model off that card."""
    parts = filter(None, re.split("[,/]", launch.value("--tensor-split")))
    return [int(bool(part.strip("0."))) for part in parts]


def _picked(cards: list[C], numbers: Sequence[str]) -> list[C]:
    return [cards[int(number)] for number in numbers if 0 <= int(number) < len(cards)]


def _with(*flags: str, verb: str = "Start") -> Change:
    return Change(f"{verb} it with `{' '.join(flags)}`", flags)


def _named(flags: Sequence[str]) -> str:
    return " and ".join(f"`{flag}`" for flag in flags)
