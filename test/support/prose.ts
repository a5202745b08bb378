/** About 700 tokens that change topic twice: a story, some code, and a recipe in French. */
export const PROSE = `The ferry left the harbour a little after six, while the fog still lay on the water. Marta stood at the rail \
with her notebook and counted the channel markers as they slid past, red on one side and green on the other. She had been \
sent to measure how fast the sandbank was moving, and nobody at the institute believed that it could be more than a few \
metres a year. The pilot, who had crossed here twice a day for three decades, believed otherwise. He pointed to a patch of \
pale water where gulls were standing, and said that he had sailed over that very spot as a boy. By noon she had set out \
her stakes, photographed each one against the lighthouse, and eaten her sandwiches in the lee of a stranded buoy. When the \
tide turned, it came in faster than she could walk.

Here is the function that she later used to estimate the drift from two surveys:

def drift_per_year(earlier, later):
    """Return the mean movement of the stakes, in metres a year."""
    years = (later.date - earlier.date).days / 365.25
    if years <= 0:
        raise ValueError("the surveys are out of order")
    distances = []
    for name, (x0, y0) in earlier.stakes.items():
        if name not in later.stakes:
            continue  # washed away
        x1, y1 = later.stakes[name]
        distances.append(math.hypot(x1 - x0, y1 - y0))
    return sum(distances) / len(distances) / years

With 14 stakes, a mean distance of 61.5 metres and 2.5 years between the surveys, the result is 24.6 metres a year, \
which is about eight times the accepted figure. The standard error, 1.9 metres, is far too small to explain the gap.

Le soir, la patronne de l'auberge lui prépara une soupe de poisson. Faites revenir deux oignons et un poireau dans l'huile \
d'olive, ajoutez quatre tomates, une gousse d'ail et une pincée de safran, puis mouillez avec un litre de bouillon. Laissez \
frémir vingt minutes avant d'y plonger le poisson, coupé en gros morceaux, et servez très chaud avec du pain grillé.

Her report was published the following spring. It recommended that the shipping lane be moved half a mile to the north, \
that the bank be surveyed every autumn, and that the harbour office keep a written record of what its pilots had seen, \
since their memories had turned out to be better than the charts. The council thanked her, filed the report, and did nothing \
until a tanker ran aground there on a calm, clear morning two years later.`;
