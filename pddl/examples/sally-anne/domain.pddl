; The false-belief task of Baron-Cohen, Leslie and Frith (1985), with Sally as the agent.
(define (domain sally-anne)
  (:requirements :strips :typing)
  (:types spot toy)
  (:predicates (at ?s - spot) (beside ?a ?b - spot) (in ?t - toy ?s - spot) (holding ?t - toy))
  (:action walk
    :parameters (?from ?to - spot)
    :precondition (and (at ?from) (beside ?from ?to))
    :effect (and (at ?to) (not (at ?from))))
  (:action take
    :parameters (?t - toy ?s - spot)
    :precondition (and (at ?s) (in ?t ?s))
    :effect (and (holding ?t) (not (in ?t ?s)))))
