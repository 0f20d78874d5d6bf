"""`rlds-mod view`: a local page that lists a dataset's episodes and plays them."""
