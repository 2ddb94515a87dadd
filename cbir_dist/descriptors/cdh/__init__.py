"""CDH-TxEo, the colour difference histograms of texture and edge orientation.

M. M. AlyanNezhadi, H. Qazanfari, A. Ajam and Z. Amiri (2020), doi:10.5829/ije.2020.33.05b.28.
Equation numbers in this package are that paper's.
"""

from cbir_dist.descriptors.cdh.descriptor import Cdh

__all__ = ["Cdh"]
