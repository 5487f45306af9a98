"""`paged_attention`: decodes and chunks of prompts, over a cache that lies in blocks."""
