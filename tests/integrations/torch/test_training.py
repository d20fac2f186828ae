"""Training, embedding and generation are restored with the same values and the same later random draws."""

import os
import warnings
from importlib.util import find_spec

import pytest

from tests.support.restore_assertions import assert_restored_exactly

# `importorskip` would load these libraries into every test process during collection.
pytestmark = [
    pytest.mark.skipif(not find_spec("sentence_transformers"), reason="needs the extra test-torch"),
    pytest.mark.xdist_group("torch"),
]

TRAINING = """
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset
    from transformers import set_seed
    set_seed(0)
    X = torch.randn(32, 4)
    generator = torch.Generator().manual_seed(1)
    loader = DataLoader(TensorDataset(X, X.sum(1, keepdim=True)), 8, shuffle=True, generator=generator)
    %%task build
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout())
        def forward(self, inputs): return self.layers(inputs).sum(1, keepdim=True)
    model = Network()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    %%task train
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    for epoch in range(3):
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            optimizer.step()
        scheduler.step()
        validation_loss = model(X).mean()
    print(validation_loss.item())
    %%task save
    model.eval()
    torch.save(model.state_dict(), "model.pt")
    ---
    optimizer.step()
    scheduler.step()
    """
EMBEDDING = """
    from sentence_transformers import SentenceTransformer
    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    %%task embed_first
    first = encoder.encode(["first text", "second text"])
    %%task embed_second
    second = encoder.encode(["third text"])
    """
GENERATION = """
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    %%task generate
    set_seed(0)
    inputs = tokenizer("Once upon", return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=4, do_sample=True, pad_token_id=0)
    text = tokenizer.decode(tokens[0])
    """


def test_training_loop_is_restored_without_warnings(shell):
    expression = """
        model(X).tolist(), loss.item(), scheduler.get_last_lr(), torch.rand(1).item(),
        next(iter(loader))[0].tolist(),
        optimizer.param_groups[0]["params"][0] is model.layers[0].weight
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(scheduler|optimizer)")
        assert_restored_exactly(shell, TRAINING, expression)


def test_tensor_with_pending_backward_pass_is_recomputed(shell):
    notebook = (
        "import torch\nweight = torch.ones(1, requires_grad=True)\n%%task forward\nloss = (weight * 3).sum()"
    )
    assert_restored_exactly(shell, notebook, "loss.backward(), weight.grad.tolist()")


def test_readers_of_model_are_restored_and_store_no_weights(shell, nbdag_home):
    assert_restored_exactly(shell, EMBEDDING, "first.tolist(), second.tolist(), encoder.encode('x').tolist()")
    stored_bytes = sum(os.path.getsize(path) for path in nbdag_home.rglob("*") if path.is_file())
    assert stored_bytes < 5_000_000  # The weights alone would take 90 MB.


def test_sampled_text_is_restored(shell):
    assert_restored_exactly(shell, GENERATION, "text, torch.rand(1).item()")


def test_fingerprint_of_generation_config_does_not_depend_on_string_hashing(monkeypatch):
    from transformers import GenerationConfig

    from nbdag.serialization.fingerprints import compute_snapshot

    digests = set()
    for hash_seed in ("1", "2"):
        monkeypatch.setattr(
            GenerationConfig, "__hash__", lambda config, seed=hash_seed: hash(f"{seed}{config.top_k}")
        )
        config = GenerationConfig.from_dict({"max_length": 5})
        config._original_object_hash = hash(config)
        digests.add(compute_snapshot(config, None).digest)
    assert len(digests) == 1
    assert None not in digests


def test_task_that_loads_model_from_hub_is_restored(shell):
    notebook = """
        import torch
        from transformers import AutoModel
        torch.manual_seed(0)
        %%task embed
        name = "sentence-transformers/all-MiniLM-L6-v2"
        vector = AutoModel.from_pretrained(name)(torch.tensor([[5, 6]])).pooler_output.detach()
        """
    assert_restored_exactly(shell, notebook, "vector.tolist()")


WORKER_LOADING = """
    import pathlib, torch
    class Files(torch.utils.data.Dataset):
        def __len__(self): return 2
        def __getitem__(self, index): return int(pathlib.Path("data", str(index)).read_text())
    loader = torch.utils.data.DataLoader(Files(), num_workers=1, multiprocessing_context="fork", OPTIONS)
    %%task total
    total = sum(batch.item() for batch in loader)
    """


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("options", "state"), [("", "cached"), ("persistent_workers=True", "ran")])
def test_files_that_data_loader_workers_read_are_inputs(shell, tmp_path, options, state):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/0").write_text("1")
    shell.write_cells(WORKER_LOADING.replace("OPTIONS", options))
    for content, expected in [("2", ("ran", 3)), (None, (state, 3)), ("30", ("ran", 31))]:
        if content:
            (tmp_path / "data/1").write_text(content)
        shell.restart()
        shell.run_all()
        assert (shell.get_states()["total"], shell.evaluate_literal("total")) == expected
        shell.execute("loader._iterator = None")  # This stops the persistent workers.


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_task_is_restored_although_a_worker_outlives_it(shell, tmp_path):
    """`tqdm.auto` leaves such a worker too, because it creates an iterator that it never consumes."""
    (tmp_path / "data").mkdir()
    (tmp_path / "data/1").write_text("0")
    notebook = WORKER_LOADING.replace("OPTIONS", "")
    shell.write_cells(
        notebook.replace("total = sum(", "batches = iter(loader); total = next(batches).item() #")
    )
    for content, expected in [("1", ("ran", 1)), ("1", ("cached", 1)), ("20", ("ran", 20))]:
        (tmp_path / "data/0").write_text(content)
        shell.restart()
        shell.run_all()
        assert (shell.get_states()["total"], shell.evaluate_literal("total")) == expected
        list(shell.ipython.user_ns.get("batches", ()))  # Exhausting the iterator stops the worker.


def test_task_that_seeds_every_generator_and_sets_options_is_restored(shell, request):
    import torch

    from nbdag.integrations.torch.random_state import _get_cuda_state

    def reset_options():
        torch.backends.cudnn.deterministic = False
        torch.set_grad_enabled(True)
        torch.cuda.manual_seed_all(1 << 40)

    request.addfinalizer(reset_options)
    shell.run_all("""
        import torch
        def seed_everything(seed):
            torch.manual_seed(seed)
            torch.cuda.manual_seed_all(seed + 1)
            torch.cuda.manual_seed(seed + 2)
            torch.backends.cudnn.deterministic = True
        %%task train
        seed_everything(3)
        torch.set_grad_enabled(False)
        weights = torch.rand(2)
        %%task evaluate
        score = weights.sum().item()
        """)
    expected_cuda_state = _get_cuda_state(torch.cuda)
    reset_options()
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"train": "cached", "evaluate": "cached"}, shell.get_reason("train")
    assert _get_cuda_state(torch.cuda) == expected_cuda_state
    assert (torch.backends.cudnn.deterministic, torch.is_grad_enabled()) == (True, False)


def test_mapped_dataset_that_later_cell_reads_is_restored(shell):
    notebook = """
        import datasets
        %%task tokenize
        texts = datasets.Dataset.from_dict({"text": ["a", "bc"]})
        dataset = texts.map(lambda row: {"ids": [len(row["text"])]})
        ---
        first_row = dataset[0]
        """
    assert_restored_exactly(shell, notebook, "first_row, dataset.features, dataset.to_dict()")
