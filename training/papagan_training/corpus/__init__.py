"""`papagan clean`: raw text in, a filtered, deduplicated and masked corpus out."""
