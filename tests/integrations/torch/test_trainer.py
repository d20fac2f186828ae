"""A task that trains with a `Trainer` is restored, and the restored trainer can predict and train again."""

from importlib.util import find_spec

import pytest

from tests.support.restore_assertions import assert_restored_exactly

pytestmark = [
    pytest.mark.skipif(not find_spec("accelerate"), reason="needs the extra test-torch"),
    pytest.mark.xdist_group("torch"),
]

NOTEBOOK = """
    import torch
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed
    rows = [{"input_ids": torch.tensor([index, 2]), "labels": torch.tensor(index % 2)} for index in range(6)]
    %%task train
    set_seed(0)
    model = BertForSequenceClassification(BertConfig(
        vocab_size=9, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4))
    arguments = TrainingArguments(
        "output", num_train_epochs=1, per_device_train_batch_size=2, gradient_accumulation_steps=2,
        save_strategy="no", use_cpu=True, disable_tqdm=True)
    trainer = Trainer(model=model, args=arguments, train_dataset=rows)
    result = trainer.train()
    ---
    logits = trainer.predict(rows[:3]).predictions.tolist()
    loss = trainer.train().training_loss
    """


@pytest.fixture(autouse=True)
def reset_state_on_restart(shell, monkeypatch):
    """Make each restart empty the global state of Accelerate, as a new process would."""
    from accelerate.state import AcceleratorState, GradientState

    restart = shell.restart

    def restart_and_reset():
        restart()
        AcceleratorState._reset_state(reset_partial_state=True)
        GradientState._reset_state()

    monkeypatch.setattr(shell, "restart", restart_and_reset)


def test_restored_trainer_predicts_and_trains(shell):
    assert_restored_exactly(shell, NOTEBOOK, "logits, loss, trainer.model is model, torch.rand(1)")


def test_task_runs_if_accelerate_has_other_settings(shell):
    from accelerate import Accelerator

    shell.run_all(NOTEBOOK)
    shell.restart()
    Accelerator(cpu=True, gradient_accumulation_steps=5)
    shell.run_all()
    assert shell.get_states() == {"train": "ran"}
    assert shell.evaluate_literal("trainer.accelerator.gradient_accumulation_steps") != 5
