"""The default test. Read it in this order:

1. procedure.py     the whole test, from a fitted model to the result's groups
2. replicates.py    simulate, refit and measure, on two levels
3. pvalues.py       from those levels to a p-value
4. spare_topics.py  how many topics are above the noise, which gives the second null
5. outcome.py       z, and when a p-value is withheld
6. effect.py and items.py  the size of the misfit, and each document's and term's part in it
"""
