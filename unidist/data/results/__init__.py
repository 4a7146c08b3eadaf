"""Result files of any detector: COCO's JSON, and Open Images' CSV."""
