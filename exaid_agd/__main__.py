"""`python -m exaid_agd`: run experiments."""

from exaid_agd.cli.experiments import main

if __name__ == "__main__":
    main()
