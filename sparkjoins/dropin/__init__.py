"""Stock RDD calls served by sparkjoins, for programs that stay unchanged."""
