import calibframe

project = "calibframe"
release = calibframe.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "results"]
myst_heading_anchors = 2
autodoc_member_order = "bysource"
autodoc_typehints = "none"
html_theme = "furo"
html_title = "calibframe"
html_show_copyright = False
