"""`derain-train adapt`: training on unpaired wet and dry recordings of one camera (docs/adapt.md)."""
