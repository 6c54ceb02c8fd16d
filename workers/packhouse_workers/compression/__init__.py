"""Makes weights smaller. What is here knows no format; each format stores the results its own way."""
