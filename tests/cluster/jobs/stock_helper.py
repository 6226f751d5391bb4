WORDS = ["a", "b", "b"]
