"""The interactive HTML page, which shows pictures and walkthroughs. Start with `html_file.py`."""
