"""Image captions: a frozen backbone's features in, an attention decoder's words out."""
