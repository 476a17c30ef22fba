# Three convolutions, for smoke runs and the quickstart.
name: small
