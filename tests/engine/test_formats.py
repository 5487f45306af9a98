"""Quantised checkpoints. compressed-tensors writes its own, and loops here pack the others."""

import copy
import json
import random
import re

import pytest
import torch
from ranks import assert_same
from safetensors.torch import load_file, save_file

import warpup
from warpup.models.linear import Dense, SideBySide
from warpup.models.loading import convert

E4M3 = torch.float8_e4m3fn
PROMPT = list(range(3, 15))
FIRST = "model.layers.0.self_attn.q_proj"
SMALL = {"vocab_size": 96, "intermediate_size": 48, "num_hidden_layers": 1}
WIDE = {"hidden_size": 160, "intermediate_size": 256, "num_hidden_layers": 1, "head_dim": 48}

# As AutoAWQ, Optimum, GPTQModel and DeepSeek-V3 have them
AWQ = {
    "quant_method": "awq",
    "bits": 4,
    "group_size": 16,
    "version": "gemm",
    "zero_point": True,
    "modules_to_not_convert": None,
}
GPTQ = {
    "quant_method": "gptq",
    "bits": 4,
    "group_size": 16,
    "sym": True,
    "desc_act": False,
    "batch_size": 1,
    "cache_block_outputs": True,
    "damp_percent": 0.01,
    "dataset": None,
    "exllama_config": {"version": 1},
    "modules_in_block_to_quantize": None,
    "true_sequential": True,
    "use_cuda_fp16": False,
    "use_exllama": True,
}
GPTQMODEL = {
    "quant_method": "gptq",
    "method": "gptq",
    "bits": 4,
    "group_size": 16,
    "sym": False,
    "desc_act": False,
    "lm_head": False,
    "checkpoint_format": "gptq",
    "pack_dtype": "int32",
    "meta": {"quantizer": ["gptqmodel:2.1.0"], "damp_percent": 0.01},
}
FP8 = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "fmt": "e4m3",
    "weight_block_size": [128, 128],
}
ASYMMETRIC, V2 = GPTQ | {"sym": False}, GPTQMODEL | {"checkpoint_format": "gptq_v2"}


def words(rows, order=range(8), pack=lambda word: word):
    """Nibble i of a word holds element order[i] of each eight."""
    packed = [[0] * (len(row) // 8) for row in rows]
    for own, row in zip(packed, rows, strict=True):
        for index in range(len(own)):
            for nibble, element in enumerate(order):
                own[index] |= row[8 * index + element] << 4 * nibble
            own[index] = pack(own[index]) % 2**32
    return torch.tensor(packed).to(torch.int32)


def transposed(rows):
    return [*zip(*rows, strict=True)]


def int4(config, *, v1=None, low_zeros=False, same_order=True):
    """A packer, which gives a layer's tensors and the matrix that they stand for."""

    def pack(N, K):
        size = K if config["group_size"] == -1 else config["group_size"]
        g_idx = [k // size for k in range(K)]
        if config.get("desc_act"):
            (random.Random(K) if same_order else random).shuffle(g_idx)
        groups = range(max(g_idx) + 1)
        choices = [8] if config.get("sym") else [0, 3, 8, 12, 15] if low_zeros else range(3, 13)
        z = [[random.choice(choices) for _ in range(N)] for _ in groups]
        q = [[min(max(zero + random.randint(-3, 3), 0), 15) for zero in z[g]] for g in g_idx]
        scales = (0.05 + 0.1 * torch.rand(len(groups), N)).half()
        matrix = ((torch.tensor(q) - torch.tensor(z)[g_idx]) * scales[g_idx].float()).T
        if config["quant_method"] == "awq":
            order = [0, 2, 4, 6, 1, 3, 5, 7]
            return {"qweight": words(q, order), "qzeros": words(z, order), "scales": scales}, matrix
        writers = {
            "as it is": lambda: words(z),
            "by nibble": lambda: words([[(zero - 1) % 16 for zero in row] for row in z]),
            "by word": lambda: words(z, pack=lambda word: word - 0x11111111),
            "unmasked": lambda: words([[zero - 1 for zero in row] for row in z]),
        }
        v2 = config.get("checkpoint_format") == "gptq_v2"
        return {
            "qweight": words(transposed(q)).T,
            "qzeros": writers[v1 or ("as it is" if v2 else "unmasked")](),
            "scales": scales,
            "g_idx": torch.tensor(g_idx, dtype=torch.int32),
        }, matrix

    return pack


def fp8(config):
    def pack(N, K):
        values = (100 * torch.randn(N, K)).clamp(-448, 448).to(E4M3)
        if not config.get("weight_block_size"):
            scale = 1e-3 * (1 + torch.rand(()))
            tensors = {"weight": values, "weight_scale": scale, "input_scale": torch.tensor(0.1)}
            return tensors, values.float() * scale
        scales, matrix = 1e-3 * (1 + torch.rand(-(-N // 128), -(-K // 128))), values.float()
        for n in range(0, N, 128):
            for k in range(0, K, 128):
                matrix[n : n + 128, k : k + 128] *= scales[n // 128, k // 128]
        return {"weight": values, "weight_scale_inv": scales}, matrix

    return pack


def write(folder, source, config, pack=None, skip=("lm_head",), shards=1):
    """Returns a model of `transformers` with the same numbers."""
    random.seed(0)
    pack = pack or (fp8 if config["quant_method"] == "fp8" else int4)(config)
    tensors = source.state_dict()
    if source.config.tie_word_embeddings:
        del tensors["lm_head.weight"]
    for name, module in source.named_modules():
        kind = type(module).__name__
        if kind in ("Linear", "Conv1D") and not name.endswith(skip):
            own, matrix = pack(*(module.weight if kind == "Linear" else module.weight.T).shape)
            module.weight = torch.nn.Parameter(matrix if kind == "Linear" else matrix.T, False)
            tensors.pop(f"{name}.weight", None)
            tensors |= {f"{name}.{part}": x for part, x in own.items()}
    files = ["model.safetensors"] if shards == 1 else [f"{i}.safetensors" for i in range(shards)]
    places = {name: files[index % shards] for index, name in enumerate(tensors)}
    for file in files:
        save_file(
            {n: x.contiguous() for n, x in tensors.items() if places[n] == file}, folder / file
        )
    if shards > 1:
        index = {"metadata": {}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    source.config.save_pretrained(folder)
    relabel(folder, lambda _: config)
    return source


def relabel(folder, change):
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = change(config.get("quantization_config"))
    (folder / "config.json").write_text(json.dumps(config))


def restore(folder, **changes):
    """Changes the first layer's tensors. None removes one."""
    tensors = load_file(folder / "model.safetensors")
    tensors |= {f"{FIRST}.{part}": x for part, x in changes.items()}
    kept = {name: x.clone() for name, x in tensors.items() if x is not None}
    save_file(kept, folder / "model.safetensors")


def load(folder, **settings):
    settings = {"dtype": torch.float32} | settings  # on a GPU, it might be that of the scales
    return warpup.Engine.from_pretrained(folder, kernels="torch", num_blocks=4, **settings)


def matrix_of(linear):
    if isinstance(linear, SideBySide):
        return torch.cat([matrix_of(part) for part in linear.parts])
    weight = linear.weight
    return weight if isinstance(weight, torch.Tensor) else weight.dequantize()


def linears(model):
    own = [(one.attention.qkv, one.attention.out, one.mlp.up, one.mlp.down) for one in model.layers]
    return [*(linear for four in own for linear in four), model.head]


def check(folder, source, tolerance=1e-4):
    """The matrices are the same, and so are the logits, but for FP8's rounding of the inputs."""
    engine, plain = load(folder), convert(source, torch.float32, torch.device("cpu"), "torch")
    for ours, theirs in zip(linears(engine.model), linears(plain), strict=True):
        torch.testing.assert_close(matrix_of(ours).cpu().float(), theirs.weight)
    engine.generate(PROMPT, max_new_tokens=1)
    logits, expected = engine.runner.logits[0].cpu(), source(torch.tensor([PROMPT])).logits[0, -1]
    assert (logits - expected).norm() / expected.norm() < tolerance
    return [type(linear) for linear in linears(engine.model)[:4:2]]  # qkv's, and the MLP's first


@pytest.fixture
def small(variant):
    return variant("qwen2", **SMALL).source


@pytest.fixture
def wide(variant):
    return variant("qwen2", initializer_range=0.05, **WIDE).source


@pytest.mark.parametrize(
    ("config", "how"),
    [
        (AWQ, {"low_zeros": True}),
        (AWQ | {"group_size": 32, "version": "GEMM", "backend": "autoawq", "do_fuse": False}, {}),
        (GPTQ, {}),
        (GPTQ | {"group_size": -1}, {}),
        (GPTQ | {"group_size": 32, "desc_act": True}, {}),
        (ASYMMETRIC | {"desc_act": True}, {}),
        (ASYMMETRIC, {"v1": "by nibble", "low_zeros": True}),
        (GPTQMODEL, {"v1": "by word", "low_zeros": True}),
        (V2, {"low_zeros": True}),
        (V2 | {"sym": True}, {}),
        (GPTQ, {"v1": "as it is"}),  # mislabelled, but symmetric zeros show their format
        (V2 | {"sym": True}, {"v1": "by nibble"}),
    ],
)
def test_awq_and_gptq(small, tmp_path, config, how):
    source = write(tmp_path, small, config, int4(config, **how), shards=3)
    assert check(tmp_path, source) == [Dense, Dense]


def test_parts_in_different_orders_run_apart(small, tmp_path):
    config = GPTQ | {"desc_act": True}
    source = write(tmp_path, small, config, int4(config, same_order=False))
    assert check(tmp_path, source) == [SideBySide, SideBySide]


def test_parts_that_run_apart_work_with_the_kernels_and_an_fp8_cache(place, small, tmp_path):
    write(tmp_path, small, AWQ | {"modules_to_not_convert": ["k_proj"]}, skip=("k_proj", "lm_head"))
    own = warpup.Engine.from_pretrained(tmp_path, num_blocks=4, kv_dtype=E4M3, warm_up=False)
    engines = own, load(tmp_path, kv_dtype=E4M3)
    ours, theirs = (one.generate(PROMPT[:4], max_new_tokens=2)[0].token_ids for one in engines)
    assert ours == theirs


@pytest.mark.parametrize(
    "config",
    [
        AWQ | {"modules_to_not_convert": ["v_proj", "mlp.up"]},
        GPTQ
        | {
            "modules_in_block_to_quantize": [
                ["q_proj", "k_proj", "o_proj"],
                ["gate_proj", "down_proj"],
            ]
        },
        V2 | {"dynamic": {r"-:.*\.(v|up)_proj": {}, r"+:.*proj": {"bits": 4}}},
    ],
)
def test_layers_that_are_left_as_they_were(small, tmp_path, config):
    source = write(tmp_path, small, config, skip=("lm_head", "v_proj", "up_proj"))
    assert check(tmp_path, source) == [SideBySide, SideBySide]


@pytest.mark.parametrize("architecture", ["gpt2", "qwen3", "llama"])
def test_a_quantised_output_layer_even_where_it_was_tied(variant, tmp_path, architecture):
    source = variant(architecture, vocab_size=96).source
    check(tmp_path, write(tmp_path, source, V2 | {"lm_head": True}, skip=()))
    assert load(tmp_path).model.head.nbytes < source.lm_head.weight.nbytes / 2


@pytest.mark.parametrize(
    ("config", "kinds"),
    [
        (FP8, [SideBySide, Dense]),  # q has 192 rows, and the gate 256
        (FP8 | {"modules_to_not_convert": ["lm_head", "mlp.gate"]}, [SideBySide, Dense]),
        ({"quant_method": "fp8", "activation_scheme": "static"}, [Dense, Dense]),
    ],
)
def test_fp8(wide, tmp_path, config, kinds):
    assert check(tmp_path, write(tmp_path, wide, config, shards=2), tolerance=0.2) == kinds


def compress(folder, source, groups, ignore=("lm_head",)):
    """Has compressed-tensors write a checkpoint, and returns the model that it reads back."""
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    model = copy.deepcopy(source)
    config = QuantizationConfig(config_groups=groups, ignore=[*ignore])
    apply_quantization_config(model, config, show_progress=False)
    for name, parameter in model.requires_grad_(False).named_parameters():
        scheme = getattr(model.get_submodule(name.rpartition(".")[0]), "quantization_scheme", None)
        if name.endswith("_scale"):
            parameter.uniform_(1, 2).mul_(0.02 if scheme.weights.num_bits == 4 else 5e-4)
        elif name.endswith("_zero_point"):
            shifts = 0 if scheme.weights.symmetric else torch.randint(-8, 8, parameter.shape)
            parameter.copy_(torch.as_tensor(shifts))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    source.load_state_dict({name: model.state_dict()[name] for name in source.state_dict()})
    return source


def group(targets=("Linear",), **weights):
    return {"targets": [*targets], "weights": {"num_bits": 4, "type": "int", **weights}}


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(
    "weights", [{"group_size": 32, "actorder": "weight"}, {"strategy": "channel"}]
)
def test_compressed_tensors_int4(wide, tmp_path, weights, symmetric):
    groups = {"group_0": group(symmetric=symmetric, **weights)}
    source = compress(tmp_path, wide, groups, ignore=())  # the output layer has 97 rows
    assert check(tmp_path, source) == [Dense, Dense]


@pytest.mark.parametrize(
    ("preset", "qkv"), [("FP8", Dense), ("FP8_DYNAMIC", Dense), ("FP8_BLOCK", SideBySide)]
)
def test_compressed_tensors_fp8(wide, tmp_path, preset, qkv):
    source = compress(tmp_path, wide, {preset: ["Linear"]})
    assert check(tmp_path, source, tolerance=0.1) == [qkv, Dense]


def test_compressed_tensors_with_several_schemes(wide, tmp_path):
    groups = {
        "group_0": group(group_size=32),
        "group_1": group(["re:.*gate_proj"], group_size=16),
        "group_2": group([FIRST], num_bits=8, type="float", strategy="channel"),
    }
    source = compress(tmp_path, wide, groups, ignore=["lm_head", "re:.*down_proj"])
    with pytest.raises(ValueError, match="FP8 weights alone") as refusal:
        load(tmp_path)

    def as_advised(config):
        advice = json.loads(
            "{" + re.search('"input_activations": {.*}', str(refusal.value))[0] + "}"
        )
        config["config_groups"][str(refusal.value).split()[0]] |= advice
        return config

    relabel(tmp_path, as_advised)
    assert check(tmp_path, source, tolerance=0.1) == [SideBySide, SideBySide]


def compressed(format="pack-quantized", weights=None, within=None, **changes):
    own = group(**{"strategy": "group", "group_size": 128} | (weights or {})) | (within or {})
    config = {"quant_method": "compressed-tensors", "format": format}
    return config | {"config_groups": {"group_0": own}} | changes


BLOCKS = {"type": "float", "num_bits": 8, "strategy": "block", "block_structure": [64, 64]}


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "bitsandbytes"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "modelopt"),
        ({"bits": 4}, "no quant_method"),
        (AWQ | {"version": "gemv"}, "gemv"),
        (AWQ | {"version": "marlin"}, "marlin"),
        (AWQ | {"backend": "llm-awq"}, "llm-awq"),
        (AWQ | {"zero_point": False}, "zero_point"),
        (AWQ | {"group_size": 24}, "group_size"),
        (AWQ | {"modules_to_not_convert": "lm_head"}, "list of names"),
        (GPTQ | {"bits": 8}, "bits = 4.* has 8"),
        (GPTQ | {"modules_in_block_to_quantize": 5}, "list of lists of names"),
        ("gptq", "quantization_config"),
        (GPTQ | {"checkpoint_format": "marlin"}, "marlin"),
        (GPTQ | {"is_marlin_format": True}, "is_marlin_format"),
        (GPTQ | {"a_setting_of_tomorrow": 1}, "a_setting_of_tomorrow"),
        (V2 | {"format": "gptq"}, "format and checkpoint_format differ"),
        (V2 | {"dynamic": {"+:.*mlp.*": {"bits": 8}}}, "bits = 4.*mlp"),
        (V2 | {"rotation": "hadamard"}, "hadamard"),
        (V2 | {"pack_dtype": "int16"}, "int16"),
        (FP8 | {"fmt": "e5m2"}, "e5m2"),
        (FP8 | {"weight_block_size": [1, 32]}, "weight_block_size"),
        (compressed("nvfp4-pack-quantized"), "nvfp4"),
        (compressed("int-quantized"), "int-quantized"),
        (compressed("mixed-precision", within={"format": "mxfp4-pack-quantized"}), "mxfp4"),
        (compressed(weights={"num_bits": 8}), "num_bits"),
        (compressed(weights={"actorder": "group"}), "actorder"),
        (compressed("float-quantized", weights=BLOCKS), "block_structure"),
        (compressed(within={"input_activations": {"num_bits": 8}}), "input_activations"),
        (compressed(within={"output_activations": {"num_bits": 8}}), "output_activations"),
        (compressed(kv_cache_scheme={"num_bits": 8, "type": "float"}), "kv_cache_scheme"),
        (compressed(sparsity_config={"format": "sparse-24-bitmask"}), "sparse-24"),
        (compressed(transform_config={"config_groups": {"u": {}}}), "transform_config"),
        (compressed(config_groups={"W4A16": ["Linear"]}), "W4A16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_variant_is_refused_by_name_before_any_weight_is_read(tmp_path, config, named):
    whole = {"model_type": "llama", "quantization_config": config}
    (tmp_path / "config.json").write_text(json.dumps(whole))
    with pytest.raises(ValueError, match=named):
        load(tmp_path)


@pytest.mark.parametrize(
    ("stored", "how", "label", "named"),
    [
        (AWQ, {}, GPTQ, r"qweight as \(32, 8\)"),
        (GPTQ, {}, AWQ, r"qweight as \(4, 64\)"),
        (GPTQ, {}, FP8, r"lacks .*q_proj\.weight"),
        (AWQ, {}, AWQ | {"group_size": 32}, "qzeros as"),
        (AWQ, {}, AWQ | {"modules_to_not_convert": ["o_proj"]}, "o_proj is not quantised, but"),
        (AWQ, {}, None, "qweight, but .*quantization_config"),
        (V2, {}, V2 | {"lm_head": True}, "lm_head is quantised, but"),
        (V2, {}, V2 | {"dynamic": {"-:(": {}}}, "bad pattern"),
        (V2, {}, GPTQMODEL, "mislabelled. Set checkpoint_format to 'gptq_v2'"),
        (ASYMMETRIC, {}, V2, "mislabelled. Set checkpoint_format to 'gptq'"),
        (ASYMMETRIC, {}, GPTQ, "not symmetric"),
        (ASYMMETRIC, {"low_zeros": True}, ASYMMETRIC, "overwrote the rest of its word"),
    ],
)
def test_files_that_contradict_their_label(small, tmp_path, stored, how, label, named):
    write(tmp_path, small, label, int4(stored, **how))
    with pytest.raises(ValueError, match=named):
        load(tmp_path)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"g_idx": None}, "lacks .*g_idx"),
        ({"g_idx": torch.zeros(32, dtype=torch.int32)}, "does not make groups of 16"),
        ({"scales": torch.full((2, 64), torch.inf)}, "NaN or infinity"),
        ({"qzeros": torch.zeros(2, 8)}, "of torch.int32"),
        ({"weight": torch.ones(64, 32)}, r"holds .*q_proj\.weight, for which"),
        ({"k_scale": torch.ones(())}, "holds .*k_scale"),
        ({"bias": torch.ones(64)}, "holds .*bias"),
    ],
)
def test_a_tensor_that_is_wrong_missing_or_left_over(variant, tmp_path, changes, named):
    write(tmp_path, variant("llama", **SMALL).source, GPTQ | {"desc_act": True})
    restore(tmp_path, **changes)
    with pytest.raises(ValueError, match=named):
        load(tmp_path)


def test_fp8_weights_that_config_json_does_not_describe(small, tmp_path):
    write(tmp_path, small, None, fp8(FP8))
    with pytest.raises(ValueError, match=r"e4m3fn.* need a quantization_config"):
        load(tmp_path)


def test_scales_that_are_stored_as_bare_exponents(small, tmp_path):
    write(tmp_path, small, FP8 | {"scale_fmt": "ue8m0"})
    found = []
    for dtype in (torch.float32, torch.float8_e8m0fnu):
        restore(tmp_path, weight_scale_inv=torch.tensor([[2.0**-9]]).to(dtype))
        found.append(matrix_of(linears(load(tmp_path).model)[0]))
    assert found[0].equal(found[1])
    assert found[0].any()


def test_compressed_tensors_that_were_saved_unpacked(wide, tmp_path):
    compress(tmp_path, wide, {"group_0": group(strategy="channel")})
    restore(tmp_path, weight_packed=None, weight_shape=None, weight=torch.ones(192, 160))
    with pytest.raises(ValueError, match="save_compressed=True"):
        load(tmp_path)


def test_what_autogptq_adds_and_leaves_out_is_harmless(variant, tmp_path):
    source = write(tmp_path, variant("llama", **SMALL).source, GPTQ)
    extras = {"bias": torch.zeros(64), "rotary_emb.inv_freq": torch.ones(8)}
    restore(tmp_path, g_idx=None, **extras)
    assert check(tmp_path, source) == [Dense, Dense]


def test_quantize_must_agree_with_a_quantised_checkpoint(small, tmp_path):
    write(tmp_path, small, AWQ)
    same = load(tmp_path, quantize="int4", group_size=16).model, load(tmp_path).model
    assert all(matrix_of(a).equal(matrix_of(b)) for a, b in zip(*map(linears, same), strict=True))
    with pytest.raises(ValueError, match=r"already, as int4\. Leave out quantize = 'fp8'"):
        load(tmp_path, quantize="fp8")
    with pytest.raises(ValueError, match=r"groups of 16\. Leave out group_size = 32"):
        load(tmp_path, quantize="int4", group_size=32)


def test_a_quantised_model_of_transformers_is_refused(variant):
    source = variant("llama", quantization_config=AWQ).source
    with pytest.raises(ValueError, match="quantization_config"):
        convert(source, torch.float32, torch.device("cpu"))


@pytest.mark.parametrize(
    "config",
    [AWQ | {"group_size": 32}, GPTQ | {"group_size": -1}, GPTQMODEL, V2 | {"lm_head": True}],
)
def test_ranks_cut_int4_within_its_groups(small, tmp_path, config):
    write(tmp_path, small, config, skip=() if config.get("lm_head") else ("lm_head",), shards=2)
    assert_same(tmp_path, [3])


def test_ranks_cut_compressed_tensors_and_layers_that_run_apart(wide, tmp_path):
    groups = {"group_0": group(symmetric=False, group_size=32)}
    compress(tmp_path, wide, groups, ignore=["re:.*k_proj"])
    assert_same(tmp_path, [3, 4])


@pytest.mark.parametrize("config", [FP8, {"quant_method": "fp8"}, "FP8_DYNAMIC"])
def test_ranks_cut_fp8_between_its_blocks(variant, tmp_path, config):
    """The second key head starts in the middle of a block."""
    source = variant("qwen2", initializer_range=0.05, **WIDE | {"head_dim": 64}).source
    if isinstance(config, str):
        compress(tmp_path, source, {config: ["Linear"]})
    else:
        write(tmp_path, source, config)
    assert_same(tmp_path, [2], tolerance=0.01)
    with pytest.raises(ValueError, match=r"multiples of 128\. The counts that work: 1, 2\."):
        load(tmp_path, tensor_parallel=3)


def test_ranks_cannot_cut_act_order(small, tmp_path):
    write(tmp_path, small, GPTQ | {"desc_act": True})
    with pytest.raises(ValueError, match=r"act-order.* The counts that work: 1\."):
        load(tmp_path, tensor_parallel=2)
