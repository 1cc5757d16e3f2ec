"""Uses a LaMDA export as someone without lamda-jax or JAX would, and prints what came out as JSON."""

import json
import sys

sys.modules.update(dict.fromkeys(["lamda_jax", "jax", "flax", "sentencepiece", "tensorflow"]))

import torch  # noqa: E402
import transformers  # noqa: E402

folder, again, request = sys.argv[1], sys.argv[2], json.load(sys.stdin)
model = transformers.AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)
tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
tokens, prompts = torch.tensor(request["tokens"]), request["prompts"]
widths = []
model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: widths.append(inputs[0].shape[1]))


def generate(texts, **options):
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    result = model.generate(
        **batch, max_new_tokens=6, eos_token_id=None, output_logits=True, return_dict_in_generate=True, **options
    )
    return {"tokens": result.sequences[:, -6:].tolist(), "logits": torch.stack(result.logits, 1).tolist()}


results = {"padded": generate(prompts), "widths": list(widths)}
results |= {
    "uncached": generate(prompts, use_cache=False),
    "static": generate(prompts, cache_implementation="static"),
    "beams": generate(prompts, num_beams=3)["tokens"],
    "uncached_beams": [generate([prompt], num_beams=3, use_cache=False)["tokens"][0] for prompt in prompts],
    "unmasked": model.generate(
        tokenizer(prompts[1], return_tensors="pt").input_ids,
        max_new_tokens=1,
        output_logits=True,
        return_dict_in_generate=True,
    )
    .logits[0]
    .tolist(),
    "logits": model(tokens).logits.tolist(),
    "packed": model(tokens.reshape(1, -1), position_ids=torch.arange(tokens.shape[1]).repeat(1, 2)).logits.tolist(),
    "ids": [tokenizer(text).input_ids for text in request["texts"]],
    "texts": [tokenizer.decode(tokenizer(text).input_ids, skip_special_tokens=True) for text in request["texts"]],
    "dialog": dict(
        tokenizer.apply_chat_template(request["dialog"], return_dict=True, return_assistant_tokens_mask=True)
    ),
    "open": tokenizer.apply_chat_template(request["dialog"][:-1], add_generation_prompt=True, return_dict=False),
}

pipeline = transformers.pipeline("text-generation", folder, trust_remote_code=True, device="cpu")
results["pipeline"] = pipeline(prompts[1], max_new_tokens=6, do_sample=False, return_tensors=True)[0][
    "generated_token_ids"
]
results["chat"] = pipeline(request["dialog"][:-1], max_new_tokens=3)[0]["generated_text"]

model.save_pretrained(again)
tokenizer.save_pretrained(again)
reloaded = transformers.AutoModelForCausalLM.from_pretrained(again, trust_remote_code=True)
results["reloaded"] = reloaded(tokens).logits.tolist()

model.train().gradient_checkpointing_enable()
loss = model(tokens, labels=tokens).loss
loss.backward()
results |= {"loss": loss.item(), "bias_gradient": model.model.relative_bias.weight.grad.T.tolist()}
print(json.dumps(results))
