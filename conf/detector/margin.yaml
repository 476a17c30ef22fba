# A control: how unusual the gap between the top two logits is.
name: margin
