"""The Hugging Face Trainer, on a tiny GPT-2 that starts from random weights."""

import tempfile

import torch
import transformers

transformers.set_seed(11)
sizes = {"vocab_size": 20, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(20, (96, 8))]
with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=3,
        gradient_accumulation_steps=2,
        eval_strategy="epoch",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:24])
    print(trainer.train().training_loss.hex())
