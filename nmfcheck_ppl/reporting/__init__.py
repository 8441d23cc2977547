"""Results for people: the verdict in words, and the HTML report."""
