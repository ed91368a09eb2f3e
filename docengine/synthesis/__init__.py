"""The page generator: labelled pages of many genres, for pre-training and for the demo."""
