"""From bytes to posts: a codec gives a record, the field map renames its fields, and `posts` checks them."""
