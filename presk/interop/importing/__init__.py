"""Other frameworks' models as Presk source."""
