"""The torch engine: a stock transformers model, fed so that no token is computed twice."""
