"""The network and the recipe of Prappacher et al. (2020)."""
