"""Where photos and labels come from: manifests, other tools' formats, rendered scenes, and the cache."""
