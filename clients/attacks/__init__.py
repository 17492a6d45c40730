"""What malicious clients do to their data and to their updates."""

ATTACKS = {
    "label-flip": "clients.attacks.label_flip:LabelFlip",
    "sign-flip": "clients.attacks.forgeries:SignFlip",
    "noise": "clients.attacks.forgeries:Noise",
    "scaling": "clients.attacks.forgeries:Scaling",
    "free-rider": "clients.attacks.forgeries:FreeRider",
    "buffers": "clients.attacks.forgeries:ShiftedStatistics",
    "alie": "clients.attacks.collusion:ALittleIsEnough",
    "ipm": "clients.attacks.collusion:InnerProductManipulation",
    "min-max": "clients.attacks.collusion:MinMax",
    "backdoor": "clients.attacks.backdoor:Backdoor",
    "blind-spot": "clients.attacks.blind_spot:BlindSpot",
    "spurious": "clients.attacks.spurious:Spurious",
    "inflate": "clients.attacks.echoes:Inflate",
    "cloak": "clients.attacks.echoes:Cloak",
    "somersault": "clients.attacks.somersault:Somersault",
    "adaptive": "clients.attacks.adaptive:Adaptive",
}
