# Selective and Orthogonal PGD, on classifier and detector in turn.
name: adaptive_orthogonal
projection: opposing  # Or never (Selective), or always (Orthogonal).
