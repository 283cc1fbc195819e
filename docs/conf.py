"""Sphinx settings. Build the manual with `sphinx-build -W docs build/docs`."""

import tf_gridmix

project = "tf_gridmix"
release = tf_gridmix.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "code"
myst_heading_anchors = 3
autodoc_typehints = "none"
html_theme_options = {"page_width": "1200px"}
