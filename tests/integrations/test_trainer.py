import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch.utils.data import SequentialSampler

from steadfit import InputError
from steadfit.integrations import SharpnessTrainer
from steadfit.sharpness import SAM, Batch, Sharpness, bisam_loss
from steadfit.teaching import Teaching
from tests.sharpness.kit import VARIANTS, assert_same, flat


class InOrder(SharpnessTrainer):
    def _get_train_sampler(self, *_):
        return SequentialSampler(self.train_dataset)

    def training_step(self, *args, **kwargs):
        if self.accelerator.sync_gradients and self.args.gradient_accumulation_steps == 1:
            torch.manual_seed(self.state.global_step)  # The hand-written loop draws these masks.
        return super().training_step(*args, **kwargs)


def bert(kind="SequenceClassification", dropout=0.0, **options):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=9,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        max_position_embeddings=5,
        initializer_range=0.3,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
        **{"num_labels": 3, **options},
    )
    model = getattr(transformers, f"BertFor{kind}")(config).double()
    model.accepts_loss_kwargs = False  # Or the Trainer adds up the micro-batches' mean losses.
    return model


TOKENS = torch.randint(1, 9, (16, 5), generator=torch.Generator().manual_seed(0))
LABELS = TOKENS[:, 0] % 3


def trainer_for(folder, model, sharpness, labels=LABELS, cls=InOrder, extra=None, **options):
    settings = {"optim": "sgd", "learning_rate": 0.2, "lr_scheduler_type": "constant"}
    settings |= {"num_train_epochs": 1, "per_device_train_batch_size": 4, "max_grad_norm": 0.5}
    settings |= {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no", **options}
    pairs = zip(TOKENS, labels, strict=True)
    return cls(
        model,
        transformers.TrainingArguments(folder, **settings),
        train_dataset=[{"input_ids": ids, "labels": label} for ids, label in pairs],
        sharpness=sharpness,
        **extra or {},
    )


def hand_optimizer(model, sharpness):
    return SAM(torch.optim.SGD(model.parameters(), lr=0.2), model.train(), sharpness, clip_norm=0.5)


def by_hand(model, sharpness, accumulate):
    opt, losses = hand_optimizer(model, sharpness), []
    parts = [*map(Batch, TOKENS.split(4), LABELS.split(4))]
    for step, start in enumerate(range(0, 4, accumulate)):
        torch.manual_seed(step)
        group = parts[start : start + accumulate]
        losses.append(opt.minimize(*group, forward=lambda ids: model(ids).logits).loss.item())
    return flat(model), losses


@pytest.mark.parametrize(("accumulate", "dropout"), [(1, 0.2), (3, 0.0)])
@pytest.mark.parametrize("name", ["sam", "bisam-log", "looksam", "m-gsam"])
def test_updates_and_logs_equal_a_hand_written_loop(tmp_path, name, accumulate, dropout):
    options = {"gradient_accumulation_steps": accumulate, "logging_steps": 1}
    trainer = trainer_for(tmp_path, bert(dropout=dropout), VARIANTS[name], **options)
    trainer.train()
    weights, losses = by_hand(bert(dropout=dropout), VARIANTS[name], accumulate)
    assert_same(flat(trainer.model), weights, 1e-9)
    assert trainer.state.global_step == len(losses)
    logged = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert logged == pytest.approx(losses, abs=1e-4)


def test_resumes_from_a_checkpoint_between_looksams_refreshes(tmp_path):
    sharpness = Sharpness(rho=0.3, every=3)
    options = {"optim": "adamw_torch", "learning_rate": 0.01, "save_strategy": "steps"}
    whole, resumed = (
        trainer_for(tmp_path, bert(), sharpness, save_steps=2, **options) for _ in range(2)
    )
    whole.train()
    for _ in range(2):  # A trainer can be used again.
        resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
        assert resumed.state.global_step == 4
        assert_same(flat(resumed.model), flat(whole.model))


def token_loss(outputs, labels, num_items_in_batch):
    total = F.cross_entropy(outputs.logits.mT, labels, reduction="sum")
    return total / num_items_in_batch


def steps_by_closure(model, labels, descent, ascent):
    opt = hand_optimizer(model, Sharpness(rho=0.3))
    for ids, y in zip(TOKENS.split(8), labels.split(8), strict=True):
        opt.step(
            lambda ids=ids, y=y: descent(model(ids).logits, y).backward(),
            lambda ids=ids, y=y: ascent(model(ids).logits, y).backward(),
        )
    return flat(model)


def test_bisam_on_tokens_weights_micro_batches_by_their_valid_labels(tmp_path):
    labels = (TOKENS % 3).masked_fill(TOKENS > 5, -100)
    options = {"extra": {"compute_loss_func": token_loss}, "gradient_accumulation_steps": 2}
    model = bert("TokenClassification")
    trainer_for(tmp_path, model, VARIANTS["bisam-log"], labels, **options).train()
    expected = steps_by_closure(
        bert("TokenClassification"),
        labels,
        lambda logits, y: F.cross_entropy(logits.mT, y),
        lambda logits, y: bisam_loss(logits.mT, y),
    )
    assert_same(flat(model), expected, 1e-9)


def test_bisam_takes_each_label_of_a_multi_label_problem_alone(tmp_path):
    labels, model = (TOKENS[:, :3] > 4).double(), bert()
    options = {"per_device_train_batch_size": 8}
    trainer_for(tmp_path, model, VARIANTS["bisam-log"], labels, **options).train()
    expected = steps_by_closure(
        bert(),
        labels,
        F.binary_cross_entropy_with_logits,
        lambda logits, y: bisam_loss(logits.flatten(), y.flatten()),
    )
    assert_same(flat(model), expected, 1e-6)


def test_bisam_survives_a_subclass_with_its_own_loss(tmp_path):
    class OwnLoss(InOrder):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            labels, outputs = inputs.pop("labels"), model(**inputs)
            loss = F.cross_entropy(outputs.logits, labels)
            return (loss, outputs) if return_outputs else loss

    trainer = trainer_for(tmp_path, bert(), VARIANTS["bisam-log"], cls=OwnLoss)
    trainer.train()
    assert_same(flat(trainer.model), by_hand(bert(), VARIANTS["bisam-log"], 1)[0], 1e-9)


def test_what_cannot_work_is_refused_up_front(tmp_path):
    bisam = Sharpness(ascent="log")
    decoder = transformers.BertLMHeadModel(bert(is_decoder=True).config)
    for model, sharpness, options, message in [
        (bert(), Sharpness(row_share=0.5), {}, "row_share"),
        (bert(problem_type="regression"), bisam, {}, "regression"),
        (decoder, bisam, {}, "next token"),
        (bert(), bisam, {"optim": "lomo"}, "during the backward pass"),
    ]:
        with pytest.raises(InputError, match=message):
            trainer_for(tmp_path, model, sharpness, **options)


def test_a_plain_trainer_given_sam_points_to_the_integration(tmp_path):
    def plain(model, args, train_dataset, sharpness):
        optimizers = (hand_optimizer(model, sharpness), None)
        return transformers.Trainer(model, args, train_dataset=train_dataset, optimizers=optimizers)

    with pytest.raises(InputError, match=r"steadfit\.integrations"):
        trainer_for(tmp_path, bert(), Sharpness(), cls=plain).train()


def test_the_example_learns():
    result = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "trainer_sam.py"))
    assert result["accuracy"] > 0.9


@pytest.mark.parametrize("options", [{"rho": 0}, {"ascent": "log"}, {"weight_noise": 0.01}])
def test_the_rows_of_least_loss_are_chosen_once_a_step_after_the_ramp(options, tmp_path):
    extra, model = {"teaching": Teaching("small_loss", forget=0.25)}, bert()
    trainer = trainer_for(tmp_path, bert(), Sharpness(**options), extra=extra, num_train_epochs=2)
    trainer.train()
    opt = hand_optimizer(model, Sharpness(**options))
    for n_kept in (4, 3):
        for ids, labels in zip(TOKENS.split(4), LABELS.split(4), strict=True):
            kept = F.cross_entropy(model(ids).logits, labels, reduction="none").argsort()[:n_kept]
            opt.minimize(Batch(ids[kept], labels[kept]), forward=lambda ids: model(ids).logits)
    assert_same(flat(trainer.model), flat(model), 1e-8)


def test_the_example_of_co_teaching_and_selmix_finds_the_rare_class():
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples/transformers_noisy.py"))
    inputs = dict(names["test"])
    true = inputs.pop("labels")
    predicted = names["peers"][0].cpu().eval()(**inputs).logits.argmax(1)
    assert (predicted[true == 2] == 2).float().mean() > 0.7
