"""The words of the report labeller, as regular expressions that ignore case."""

# The paper's keywords.
KEYWORDS = {
    "ards": r"ards|(?:acute|adult) respiratory distress syndrome|diffuse alveolar damage|acute lung injury",
    "atelectasis": r"atelecta\w+|collapsed?",
    "consolidation": r"consolidat(?:ions?|ed|ive)",
    "edema": r"o?edema",
    "effusion": r"effusions?|pleural fluid",
    "opacity": (
        r"opacit(?:y|ies)|opacifi\w+|haziness|ground ?-? ?glass|shadowing|white(?:d)? ?-? ?out|ggos?"
        r"|(?:air ?-? ?space|alveolar) (?:diseases?|process(?:es)?|abnormalit\w+|filling|densit\w+|changes?"
        r"|shadows?|flooding)|(?:hazy|fluffy) (?:densit\w+|shadows)|crazy ?-? ?paving"
    ),
    "infiltrate": r"infiltrat(?:es?|ions?)",
    "pneumonia": r"(?:broncho)?pneumonias?|pneumonitis|pna|vap",
    "pneumothorax": r"pneumothora\w+",
}
# Those that name an opacity in the lung. Fluid and air in the pleura do not.
OPACITIES = {"ards", "consolidation", "edema", "opacity", "infiltrate", "pneumonia"}
# Bilateral unless the report names a side.
DIFFUSE = {"ards", "edema"}

# Other things that have a side, matched so that their side is not given to an opacity.
OTHER = (
    r"(?:soft ?-? ?tissue|subcutaneous|chest wall|extremity|leg) (?:o?edema|opacit\w+)|pericardial effusions?"
    r"|pleural (?:based )?opacit\w+|(?:vertebral|compression) collapse|contrast opacif\w+"
    r"|nodules?|mass(?:es)?|granulomas?|granulomata|calcifications?|scar(?:s|ring)?|fibrosis|thickening"
    r"|markings|crowding|congestion|blunting|emphysema|bronchiectasis|cavity|adenopathy|lymph nodes?|volumes?"
    r"|catheters?|tubes?|lines?|picc|port|pacemaker|clips?|fractures?|ribs?|shoulders?|nipples?"
    r"|(?:hemi)?diaphragms?|heart|cardiomegaly|clear|aerat\w+|hyper(?:expan|inflat)\w+"
    r"|ett?|ngt?|cvc|cvl|r?ij|jugular|subclavian|drains?|cannulae?|cannulas|sheath|pigtail|leads?|wires?"
    r"|main ?-? ?stem|bronchus|atri(?:um|al)|ventric\w+|artery|thoracotomy|\w+ectomy|transplant"
)

BOTH = (
    r"bilat(?:eral(?:ly)?)?|b/l|bi ?-? ?(?:basilar|basal|apical|hilar)|both"
    r"|(?:each|either) (?:lung|side|base|hemithorax)"
    r"|all (?:\w+ ){0,2}(?:lobes|quadrants|zones)(?! (?:of|on) )"
    r"|(?:four|4) ?-? ?quadrant|bat(?:'?s)? ?-? ?wings?|butterfly|symmetric(?:al(?:ly)?)?"
    r"|(?:right|left) (?:\w+ ){0,3}than (?:on |in )?(?:the )?(?:right|left)"
    r"|(?:right|left|r|l) ?[<>]+ ?(?:right|left|r|l)"
)
_MOST = (
    r"(?:worse|worst|greater|greatest|denser|densest|maximal|more|most|less|predomina\w+|particularly"
    r"|especially|mainly|mostly|asymmetric\w*)(?: (?:so|severe|marked|pronounced|prominent|confluent|dense"
    r"|extensive|conspicuous|notabl[ey]|evident|apparent|involving|affecting))?"
)
# A side that is worse implies another that is not clear: "opacities, worse on the left".
WORSE_SIDE = (
    rf"{_MOST} (?:on|in) the (?:right|left)(?: side| lung| hemithorax)?"
    r"(?! (?:upper|mid|lower|bas|ap|lung|peri))"
    r"|(?:right|left)(?:[ -]sided)?[ -]predomina\w+"
)
# The worst part does not limit widespread disease to its side: "diffuse opacities, densest at the left base".
WORST_PART = (
    rf"{_MOST} (?:(?:on|in|at|within|over|towards?) )?(?:the )?(?:right|left|lingula|rul|rml|rll|lul|lll)"
)
# Nor does a part that is spared, though a whole lung does.
SPARED_LUNG = r"sparing (?:of )?the (?:right|left) lung(?! (?:ap|bas))"
SPARED_PART = r"sparing (?:of )?the (?:right|left)|(?:right|left) (?:\w+ ){1,2}(?:sparing|is (?:\w+ )?spared)"
RIGHT = r"right|rt|rul|rml|rll|midright|middle lobe"
LEFT = r"left|lt|lul|lll|lingular?|retrocardiac"
# The other lung than the one just named: "right consolidation with contralateral opacity".
OPPOSITE = (
    r"similar \w+ (?:in|of) the contralateral lung"
    r"|contralateral(?= (?:[\w-]+ ){0,2}(?:opacit|consolidat|infiltrat|air ?-? ?space|ground|o?edema))"
)
ONE_SIDE = r"unilateral(?:ly)?|one-sided"
# These suggest both lungs only where no side is named: "diffuse opacity in the right lung".
WIDESPREAD = (
    r"(?:in|within|at|throughout|over|of|and|involving) (?:the )?(?:\w+ ){0,2}(?:lungs|bases|apices)"
    r"|(?:lower|upper) (?:lobes|lungs|zones)|diffuse(?:ly)?|widespread|multi ?-? ?focal"
    r"|generali[sz]ed|throughout(?= ?(?:[.,;]|$))|lung fields"
)
# The same, but only of a plural: "basilar opacities".
PAIRED = r"basilar|basal|perihilar|interstitial"

# Words between two findings that leave them at one place: "right basilar atelectasis or infiltrate".
SAME_PLACE = (
    r"(?:\W|\b(?:or|and|versus|vs|likely|most|probabl\w+|possibl\w+|may|might|could|which|that|be|is|are"
    r"|represent\w*|reflect\w*|suggest\w*|compatible|consistent|concerning|suspicious|worrisome|favou?r\w*"
    r"|due|secondary|related|to|with|for|of|from|an?|early|developing|mild|subsegmental|discoid|pulmonary"
    r"|interstitial|infectious|aspiration|superimposed|x{3,})\b)*"
)

NEGATED, UNCERTAIN = "NEGATED_EXISTENCE", "POSSIBLE_EXISTENCE"
# Category, the direction in which it acts, and the words. Where two overlap, the longer counts.
CONTEXT = (
    (
        NEGATED,
        "FORWARD",
        r"no|not|nor|neither|without|negative for|free of|clear of|absence of|rather than"
        r"|resolution of|clearing of|clearance of|resolved(?= (?!and|but|with)\w)"
        r"|history of|(?:evaluate|evaluation|assess|assessment) for|if|insensitive (?:for|to)",
    ),
    (
        NEGATED,
        "BACKWARD",
        r"(?:has|have|is|are) (?:\w+ly |since |now )?(?:resolved|cleared|absent)|resolved(?= ?(?:[.,;]|$))"
        r"|(?:not|no longer) (?:\w+ly |well )?(?:seen|identified|present|evident|visuali[sz]ed|visible"
        r"|appreciated|demonstrated)|(?:is|are) (?:\w+ )?unlikely|: ?(?:none|absent|no(?= ?(?:\.|$)))",
    ),
    (
        UNCERTAIN,
        "FORWARD",
        r"possibl[ey]|question(?:able)?|may|might|could|equivocal|suspect(?:ed)?|rule out|differential"
        r"|(?:can ?not|can't|difficult to) (?:\w+ly )?(?:exclude|rule out)|suggestion of"
        r"|(?:concern(?:ing)?|suspicious|worrisome) for|versus|vs",
    ),
    (
        UNCERTAIN,
        "BACKWARD",
        r"(?:can ?not|can't|not) (?:\w+ly )?(?:be )?(?:\w+ly )?(?:excluded|ruled out)"
        r"|(?:is|are) (?:also )?(?:possible|suspected|questioned)|(?:may|might|could) be present",
    ),
    # These look like negations and are not.
    (
        "PSEUDO",
        "PSEUDO",
        r"(?:no|not|without) (?:\w+ ){0,3}(?:changed?|improve\w+|increased?|decreased?|worsening|progression"
        r"|deterioration|difference|clearing|resolution)(?= ?(?:[.,;]|(?:in|of|to|from|since|compared)\b|$))"
        r"|not (?:\w+ly )?(?:changed|improved)"
        r"|(?:partial|incomplete|near|(?:near|nearly|almost) ?-? ?complete|some|slight) (?:interval )?"
        r"(?:resolution|clearing) of"
        r"|(?:has|have|is|are) (?:not|partially|nearly|incompletely|not \w+ly) (?:resolved|cleared)"
        r"|(?:partially|nearly|incompletely) resolved"
        r"|not (?:\w+ly )?(?:seen|present|evident) (?:on (?:the )?(?:prior|previous|lateral)|previously)",
    ),
    (
        "TERMINATE",
        "TERMINATE",
        r"but|however|although|though|except|apart from|aside from|other than|otherwise|;"
        r"|there (?:is|are)|and the|(?:with|and) (?:persistent|residual|new|stable|increas\w+)"
        r"|(?:,|with|and) ?(?:persist\w+|residual|stable|unchanged|worsening|ongoing|continued|improving"
        r"|similar)"
        r"|(?:,|and)(?= (?:(?!or )[\w-]+ ){1,5}(?:persists?|remains?|as before"
        r"|(?:is|are) (?:unchanged|stable|worse|(?:\w+ )?unlikely)))"
        r"|,(?= (?:(?!or |and )[\w-]+ ){0,2}(?:pneumothora\w+|effusions?) (?:is |are )?(?:not|no longer) )",
    ),
)

# Text under the first group of headings says why a film was taken, or what to do next, not what it shows.
IGNORED_HEADINGS = (
    r"(?:clinical )?(?:indications?|history|information|details|question)|reason for (?:the )?"
    r"(?:exam\w*|study)|recommendations?|diagnosis"
)
READ_HEADINGS = (
    r"findings?|impressions?|conclusions?|opinion|report|comparisons?|technique"
    r"|lungs?(?: ?(?:/|and) ?pleurae?)?|pleurae?"
    r"|heart(?: ?(?:/|and) ?mediastinum)?|bones?(?: ?(?:/|and) ?soft tissues?)?"
)
