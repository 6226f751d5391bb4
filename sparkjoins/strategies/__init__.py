"""The five ways to join two inputs. Each builds a plan's tree, and `chooser` costs them."""
