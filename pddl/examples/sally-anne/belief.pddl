; The room as Sally left it, and so as she believes it to be.
;   basket - rug - door - window - box
(define (problem as-she-left-it)
  (:domain sally-anne)
  (:objects basket rug door window box - spot marble doll - toy)
  (:init
    (at door)
    (beside basket rug) (beside rug door) (beside door window) (beside window box)
    (beside rug basket) (beside door rug) (beside window door) (beside box window)
    (in marble basket) (in doll box))
  (:goal (holding marble)))
