# Images that were attacked elsewhere, listed in a manifest.
name: imported
path: ???
