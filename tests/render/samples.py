"""Text that some format would act on, and a way to compile LaTeX."""

import subprocess

MARKUP = [
    "<script>alert(1)</script>",
    "a | b \\| c",
    "**bold** _it_ `code` ~~gone~~ snake_case",
    "[link](http://example.com) ![x](y) www.example.com",
    "&amp; & <b> <0.5",
    "# 100% $x^2$ {a} \\input{/no/such/file} \\",
    "[1cm] * -- ?` !` \"q\" 'r'",
    "*star",
    "(paren)",
    "- item",
    "1. item",
    "> quote",
    "=SUM(A1:A9)",
    "日本語 привет Größe łąka ρ² ≤ € 😀",
]


def compile_latex(fragment, folder):
    """The text of the PDF, and TeX's log."""
    page = "\\documentclass{article}\\usepackage{booktabs}\\begin{document}\n\\input{tables}\n\\end{document}\n"
    (folder / "tables.tex").write_text(fragment, encoding="utf-8")
    (folder / "page.tex").write_text(page)
    run = {"cwd": folder, "capture_output": True, "text": True, "errors": "replace", "timeout": 300}
    tex = subprocess.run(["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "page.tex"], **run)
    assert tex.returncode == 0, tex.stdout[-1500:]
    return subprocess.run(["pdftotext", "-layout", "page.pdf", "-"], check=True, **run).stdout, tex.stdout
