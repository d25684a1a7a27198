"""GGUF files with a real layout and holes for weights, so that a 400 GB model takes no space."""

import struct

ALIGNMENT = 32
F32, Q4_0, Q8_0 = 0, 2, 8


def text(value):
    return struct.pack("<Q", len(value.encode())) + value.encode()


def _typed(value):
    """The number of its GGUF type, and its bytes."""
    if isinstance(value, str):
        return 8, text(value)
    if isinstance(value, list):
        kinds, items = zip(*map(_typed, value), strict=True)
        return 9, struct.pack("<IQ", kinds[0], len(items)) + b"".join(items)
    kind, code = {bool: (7, "?"), int: (4, "I"), float: (6, "f")}[type(value)]
    return kind, struct.pack("<" + code, value)


def header_bytes(keys, tensors):
    """Each tensor is (name, type, shape, bytes). Also returns the length of the whole file."""
    data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    for name, value in keys.items():
        kind, packed = _typed(value)
        data += text(name) + struct.pack("<I", kind) + packed
    offset = 0
    for name, kind, shape, size in tensors:
        data += text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)
        offset += size + -size % ALIGNMENT
    return data, len(data) + -len(data) % ALIGNMENT + offset


def write_sparse(path, keys, tensors):
    data, length = header_bytes(keys, tensors)
    with open(path, "wb") as file:
        file.write(data)
        file.truncate(length)
    return path


def q4(name, *shape):
    elements = 1
    for length in shape:
        elements *= length
    return (name, Q4_0, shape, elements * 18 // 32)


def llama(blocks=32, width=4096, feed_forward=14336, experts=0, used=0, vocabulary=256):
    """The keys and tensors of a Q4_0 model. By default it is shaped like an 8B one."""
    keys = {
        "general.architecture": "llama",
        "llama.block_count": blocks,
        "llama.embedding_length": width,
        "llama.attention.head_count": width // 128,
        "llama.attention.head_count_kv": width // 512,
    }
    suffix, copies = ("_exps", (experts,)) if experts else ("", ())
    if experts:
        keys |= {"llama.expert_count": experts, "llama.expert_used_count": used}
    tensors = [q4("token_embd.weight", width, vocabulary), q4("output.weight", width, vocabulary)]
    for block in range(blocks):
        for name, rows in (("q", width), ("k", width // 4), ("v", width // 4), ("output", width)):
            tensors.append(q4(f"blk.{block}.attn_{name}.weight", width, rows))
        if experts:
            router = f"blk.{block}.ffn_gate_inp.weight"
            tensors.append((router, F32, (width, experts), 4 * width * experts))
        for name in ("gate", "up", "down"):
            tensors.append(
                q4(f"blk.{block}.ffn_{name}{suffix}.weight", width, feed_forward, *copies)
            )
    return keys, tensors


def large_moe():
    """About the shape of Qwen3-30B-A3B."""
    return llama(blocks=48, width=2048, feed_forward=768, experts=128, used=8, vocabulary=151_936)


def small_moe():
    return llama(blocks=24, width=2048, feed_forward=1024, experts=64, used=8)
