"""CNN ensembles with adaptive sampling and shape models (Karimi et al. 2018)."""
