"""`rlds-mod scan`: one pass that measures every episode and finds those that look wrong."""
