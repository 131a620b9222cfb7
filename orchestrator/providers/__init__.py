"""One adapter for each model API, with failure classes, prices and token estimates."""
