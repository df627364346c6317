"""The web viewer: results, arena votes and the data-analysis playground."""
