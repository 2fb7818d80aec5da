"""From a formula and a source to rows of numbers: parser, terms, bases and the learned encoding."""
