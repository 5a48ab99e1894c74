"""All of `network` mode: one network, with fine-tuned encoders, SelMix and threats."""
