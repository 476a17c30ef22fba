# Weighs several kinds of evidence that fail in different places.
name: fused
