"""The parts shared by tfwave's HTML pages: the page template, the comparison slider and tables."""
