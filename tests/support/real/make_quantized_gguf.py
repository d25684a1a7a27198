#!/usr/bin/env python3
"""Write a random-weight, quantized GGUF, dense or mixture-of-experts, for llama-server.

    make_quantized_gguf.py dense.gguf --layers 32 --embd 4096 --ff 14336  # 8B-shaped, 3.9 GB
    make_quantized_gguf.py moe.gguf --layers 24 --embd 2048 --ff 1024 --experts 64 --used 8

Prints the file's size and the weight bytes that one token reads, as JSON. The vocabulary and the
output head are as in make_gguf.py: a request yields exactly n_predict printable tokens.
"""

import argparse
import json
import os

import gguf
import numpy as np

N_VOCAB = 3 + 256
PRINTABLE = slice(3 + 0x21, 3 + 0x7F)
CHAT = "{% for m in messages %}{{ m['role'] }}:{{ m['content'] }}\n{% endfor %}assistant:"
HEAD_DIM = 128


def write(path, layers, embd, ff, experts, used, quant):
    rng = np.random.default_rng(0)
    kind = gguf.GGMLQuantizationType[quant.upper()]
    heads = embd // HEAD_DIM
    kv_heads = max(1, heads // 4)

    def rand(rows, cols, scale=0.02):
        return rng.standard_normal((rows, cols), dtype=np.float32) * scale

    def packed(rows, cols, scale=0.02, writes_residual=False, copies=0):
        matrix = rand(rows, cols, scale)
        if writes_residual:
            matrix[0] = 0
        blocks = gguf.quants.quantize(matrix, kind)
        return (
            np.ascontiguousarray(np.broadcast_to(blocks, (copies, *blocks.shape)))
            if copies
            else blocks
        )

    w = gguf.GGUFWriter(path, "llama")
    w.add_name("random-weights")
    w.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant.upper()}"])
    w.add_context_length(32768)
    w.add_embedding_length(embd)
    w.add_feed_forward_length(ff)
    w.add_block_count(layers)
    w.add_head_count(heads)
    w.add_head_count_kv(kv_heads)
    w.add_rope_dimension_count(HEAD_DIM)
    w.add_layer_norm_rms_eps(1e-5)
    if experts:
        w.add_expert_count(experts)
        w.add_expert_used_count(used)
    w.add_tokenizer_model("llama")
    w.add_token_list(["<unk>", "<s>", "</s>"] + [f"<0x{b:02X}>" for b in range(256)])
    w.add_token_scores([0.0] * N_VOCAB)
    types = gguf.TokenType
    w.add_token_types([types.UNKNOWN, types.CONTROL, types.CONTROL] + [types.BYTE] * 256)
    w.add_unk_token_id(0)
    w.add_bos_token_id(1)
    w.add_eos_token_id(2)
    w.add_add_space_prefix(False)
    w.add_chat_template(CHAT)

    tok, head, ones = rand(N_VOCAB, embd, 1.0), rand(N_VOCAB, embd), np.ones(embd, np.float32)
    tok[:, 0], head[:, 0] = 4, -50
    head[PRINTABLE, 0] = 0
    w.add_tensor("token_embd.weight", tok)
    w.add_tensor("output_norm.weight", ones)
    w.add_tensor("output.weight", head)

    suffix = "_exps" if experts else ""
    block = {
        "attn_norm": ones,
        "ffn_norm": ones,
        "attn_q": packed(embd, embd),
        "attn_output": packed(embd, embd, 0.002, True),
        "attn_k": packed(kv_heads * HEAD_DIM, embd),
        "attn_v": packed(kv_heads * HEAD_DIM, embd),
        f"ffn_gate{suffix}": packed(ff, embd, copies=experts),
        f"ffn_up{suffix}": packed(ff, embd, copies=experts),
        f"ffn_down{suffix}": packed(embd, ff, 0.002, True, experts),
    }
    if experts:
        block["ffn_gate_inp"] = rand(experts, embd)
    for i in range(layers):
        for name, tensor in block.items():
            w.add_tensor(
                f"blk.{i}.{name}.weight",
                tensor,
                raw_dtype=kind if tensor.dtype == np.uint8 else None,
            )
    w.write_header_to_file()
    w.write_kv_data_to_file()
    w.write_tensors_to_file()
    w.close()

    routed = (
        layers
        * sum(t.nbytes for n, t in block.items() if n.endswith("_exps"))
        * used
        // max(experts, 1)
    )
    always = (
        layers * sum(t.nbytes for n, t in block.items() if not n.endswith("_exps"))
        + head.nbytes
        + ones.nbytes
    )
    return {
        "file_bytes": os.path.getsize(path),
        "token_bytes": always + routed,
        "routed_token_bytes": routed,
    }


if __name__ == "__main__":
    p = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    p.add_argument("path")
    for name, default in (("layers", 8), ("embd", 1024), ("ff", 4096), ("experts", 0), ("used", 2)):
        p.add_argument(f"--{name}", type=int, default=default)
    p.add_argument("--quant", choices=("q4_0", "q8_0"), default="q4_0")
    print(json.dumps(write(**vars(p.parse_args()))))
