title: Attention, from the Warp Up
author: ""
copyright: ""
logo: assets/static/logo.svg

# The one address of the book, as https://github.com/OWNER/NAME. The site's address, the Colab
# buttons and the notebooks' install cell follow from it. GitHub Actions fills it in when empty.
repository:
  url: ""

only_build_toc_files: true
exclude_patterns: [".*", assets, docs, kernels, notebooks, tests]

bibtex_bibfiles: [assets/references.bib]

execute:
  execute_notebooks: "off" # warpup.book runs them, with a cache that also watches the package
  stderr_output: remove # download bars and notices, which differ from machine to machine

parse:
  myst_enable_extensions: [colon_fence, dollarmath]

html:
  favicon: assets/static/logo.svg

latex:
  use_jupyterbook_latex: false

sphinx:
  config:
    # Jupyter Book's own list, less Thebe, whose scripts log errors, and intersphinx.
    extensions:
      - sphinx_togglebutton
      - sphinx_copybutton
      - myst_nb
      - jupyter_book
      - sphinx_comments
      - sphinx_external_toc
      - sphinx_design
      - sphinx_book_theme
      - sphinxcontrib.bibtex
      - warpup.book.extension
    project: Attention, from the Warp Up
    language: en
    nb_custom_formats: # the extension hands over each .md page as an executed notebook
      .md: [nbformat.reads, { as_version: 4 }]
    nb_merge_streams: true
    nb_number_source_lines: true # profiles and faults name lines
    nb_code_prompt_show: Show the {type}
    nb_code_prompt_hide: Hide the {type}
    myst_heading_anchors: 3
    bibtex_reference_style: round
    bibtex_default_style: plain
    mathjax3_config:
      options: { enableMenu: false } # the menu loads files that the site does not carry
    html_static_path: [assets/static]
    html_css_files: [book.css]
    html_js_files: [language_data.js, words.js, book.js]
    html_copy_source: false
    html_use_index: false
    html_context: { default_mode: auto }
    html_theme_options:
      logo: { text: "Attention, from the Warp Up", alt_text: "" }
      home_page_in_toc: true
      navbar_persistent: [] # or a second header appears, and takes over the phone's menu button
      search_bar_text: Search the book
      toc_title: On this page
      use_download_button: false
      use_fullscreen_button: false
      footer_content_items: [extra-footer.html]
      extra_footer: Text and code are under the MIT licence.
      pygments_light_style: github-light-high-contrast
      pygments_dark_style: github-dark-colorblind
