import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from groundshift import GroundshiftError
from groundshift.models import pretrained
from groundshift.models.backbone import Backbone
from groundshift.models.catalogue import build_network
from groundshift.models.lora import add_lora, fold_weights
from groundshift.models.tripath_dino import DifferenceExtractor, ThirdPath


def test_third_path_is_blind_to_direction_and_the_main_path_is_not():
    torch.manual_seed(0)
    before, after = ([torch.randn(1, 16, 4, 5) for _ in range(4)] for _ in range(2))
    third, extractor = ThirdPath(16), DifferenceExtractor(16).eval()
    assert torch.allclose(third(before, after), third(after, before))
    assert not torch.allclose(extractor(before[0], after[0]), extractor(after[0], before[0]), atol=1e-3)


def test_third_path_is_multi_head_attention_over_taps_2_3_and_4():
    torch.manual_seed(0)
    before, after = ([torch.randn(2, 16, 3, 5) for _ in range(4)] for _ in range(2))
    third, reference = ThirdPath(16), torch.nn.MultiheadAttention(16, 4, batch_first=True)
    reference.load_state_dict(
        {
            "in_proj_weight": torch.cat([projection[1].weight for projection in third.projections]),
            "in_proj_bias": torch.cat([projection[1].bias for projection in third.projections]),
            "out_proj.weight": third.output.weight[..., 0, 0],
            "out_proj.bias": third.output.bias,
        }
    )
    tokens = [torch.layer_norm((before[tap] + after[tap]).flatten(2).mT, [16]) for tap in (1, 2, 3)]
    assert torch.allclose(third(before, after).flatten(2).mT, reference(*tokens)[0], atol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "vit_small_patch16_dinov3.lvd1689m",
        "vit_small_patch16_dinov3_qkvb.lvd1689m",
        "convnext_tiny.dinov3_lvd1689m",
        "vit_small_patch14_dinov2.lvd142m",
    ],
)
def test_dino_architectures_are_recognised_from_a_file_and_train(name, random_weights, tmp_path):
    file = tmp_path / "model.safetensors"
    file.symlink_to(random_weights(name))
    network = build_network("tripath-dino", 7, {"backbone": str(file), "detail": False})
    assert network.settings.backbone == name
    weights = network.backbone.model.state_dict()
    loaded = {key.replace("parametrizations.", "").removesuffix(".original"): value for key, value in weights.items()}
    assert all(torch.equal(loaded[key], value) for key, value in load_file(file).items() if not key.startswith("head"))

    logits = network(torch.rand(2, 3, 50, 70), torch.rand(2, 3, 50, 70))
    assert logits.shape == (2, 7, 50, 70)
    logits.square().mean().backward()
    for key, parameter in network.backbone.named_parameters():
        is_added = "adapter" in key or key.endswith((".up", ".down"))
        assert parameter.requires_grad == is_added, key
        if key.endswith((".up", ".up.weight")):
            assert parameter.grad.any(), key


@pytest.mark.parametrize("name", ["test_vit", "test_convnext"])
@torch.no_grad()
def test_backbone_starts_as_the_pretrained_model(name, random_weights):
    backbone = Backbone(f"{name}={random_weights(name)}", True, 8, 32, 16).eval()
    reference = timm.create_model(name, checkpoint_path=random_weights(name)).eval()
    image = torch.rand(1, 3, 160, 160)
    expected = reference.forward_intermediates(backbone.normalise(image), norm=backbone.is_vit)[1]
    for tap, features in zip(backbone.taps, backbone(image), strict=True):
        assert torch.allclose(features, expected[tap], atol=1e-5)


def test_lora_gives_the_outputs_and_gradients_of_the_summed_weight():
    torch.manual_seed(0)
    add_lora(layer := torch.nn.Linear(12, 20).requires_grad_(False), 3)
    update, tokens = layer.parametrizations.weight[0], torch.randn(2, 5, 12, requires_grad=True)
    torch.nn.init.normal_(update.up)
    outputs = layer(tokens), torch.nn.functional.linear(tokens, layer.weight, layer.bias)
    gradients = [torch.autograd.grad(each.square().sum(), (tokens, update.up, update.down)) for each in outputs]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
    fold_weights(layer)
    torch.testing.assert_close(layer(tokens), outputs[0])


def test_the_frozen_share_of_the_blocks_needs_no_backward_pass(random_weights):
    backbone = Backbone(f"test_vit={random_weights('test_vit')}", True, 8, 32, 16, frozen_share=0.5)
    assert [tap.requires_grad for tap in backbone(torch.rand(1, 3, 64, 64))] == [False, False, True, True]


def test_satellite_weights_bring_their_own_normalisation():
    with torch.device("meta"):
        satellite, _ = pretrained.create_model("dinov3-large-sat", pretrained=False)
        web, _ = pretrained.create_model("DINOv3-large", pretrained=False)
    assert satellite.pretrained_cfg["mean"] != web.pretrained_cfg["mean"]


def test_weights_that_cannot_be_had_are_an_error(monkeypatch):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr(pretrained, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(pretrained, "hf_hub_download", unreachable)
    with pytest.raises(GroundshiftError, match=r"vit_small_patch16_dinov3.lvd1689m could not be downloaded"):
        build_network("tripath-dino", 2, {"backbone": "dinov3-small"})


def test_cached_weights_are_used_without_the_network(monkeypatch, random_weights):
    monkeypatch.setattr(pretrained, "try_to_load_from_cache", lambda *_: str(random_weights("test_vit")))
    monkeypatch.delattr(pretrained, "hf_hub_download")
    model, _ = pretrained.create_model("test_vit", pretrained=True)
    assert torch.equal(model.pos_embed, load_file(random_weights("test_vit"))["pos_embed"])


def test_wrong_weights_are_refused(tmp_path, random_weights):
    (tmp_path / "weights.pth").touch()
    (tmp_path / "cut.safetensors").write_bytes(random_weights("test_vit").read_bytes()[:999])
    partial = load_file(random_weights("test_vit"))
    del partial["blocks.0.attn.qkv.weight"]
    save_file(partial, tmp_path / "partial.safetensors")
    for backbone, message in {
        "dinov9": "not a known backbone",
        "resnet18.no_such_tag": "not a known backbone",
        "hf-hub:someone/something": "not a known backbone",
        f"{tmp_path}/absent.safetensors": "does not exist",
        f"{tmp_path}/weights.pth": "can run code",
        f"{tmp_path}/cut.safetensors": "damaged",
        f"test_vit={tmp_path}/partial.safetensors": "does not hold the weights",
        f"test_vit={random_weights('test_resnet')}": "does not hold the weights",
        f"test_resnet={random_weights('test_resnet')}": "neither a ViT nor a ConvNeXt",
        str(random_weights("test_vit")): "Name its architecture",
    }.items():
        with pytest.raises(GroundshiftError, match=message):
            build_network("tripath-dino", 2, {"backbone": backbone})
